-- Writes figures into the caller's share of the ledger, and then reads some fields of every share. Of two offers
-- that race, the later therefore sees the earlier. No money is added up or compared here.
-- Returns nothing if the share has been written from another copy of the caller's ledger.
require_member()
local ask = cjson.decode(ARGV[3])
local own = key('share:' .. ask.buyer)
if ask.staged then
    local function offers(share)
        return tonumber(redis.call('HGET', share, 'offers')) or 0
    end
    if offers(ask.staged) < offers(own) then
        return false
    end
    redis.call('RENAME', ask.staged, own)
    redis.call('PERSIST', own)
elseif #ask.set > 0 then
    local writer = redis.call('HGET', own, 'session')
    if writer and writer ~= session then
        return false
    elseif not writer and redis.call('HEXISTS', KEYS[1], 'buyer:' .. ask.buyer) == 1 then
        return redis.error_reply('LOST it has lost what this instance has spent')
    end
    redis.call('HSET', own, 'session', session)
    for _, figure in ipairs(ask.set) do
        -- An offer up front for a free page would otherwise leave a field for each URL.
        if figure[2] == '0' and string.match(figure[1], '^bought/') then
            redis.call('HDEL', own, figure[1])
        else
            redis.call('HSET', own, figure[1], figure[2])
        end
    end
end
if ask.staged or #ask.set > 0 then
    redis.call('HSET', KEYS[1], 'buyer:' .. ask.buyer, epoch)
end

local shares, fleet = {}, redis.call('HGETALL', KEYS[1])
for at = 1, #fleet, 2 do
    local buyer = string.match(fleet[at], '^buyer:(.*)')
    if buyer and #ask.get > 0 then
        local share = key('share:' .. buyer)
        local figures = redis.call('HMGET', share, unpack(ask.get))
        table.insert(shares, { buyer, fleet[at + 1], redis.call('EXISTS', share), figures })
    end
end
return { latest_news(), shares }
