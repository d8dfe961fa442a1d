-- Goes before every script. ARGV begins with the caller's session and the epoch that it joined.
local session, epoch = ARGV[1], ARGV[2]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function key(name)
    return 'politegate:' .. name
end

local function is_alive(who)
    return (tonumber(redis.call('ZSCORE', key('sessions'), who)) or 0) > now
end

-- Whoever has missed a loss of data, or has been taken for dead, has to join again.
local function require_member()
    if redis.call('HGET', key('fleet'), 'epoch') ~= epoch then
        error({ err = 'LOST it has lost its data' })
    elseif not is_alive(session) then
        error({ err = 'LAPSED the lease of this instance has run out' })
    end
end

local function latest_news()
    return tonumber(redis.call('HGET', key('fleet'), 'news')) or 0
end
