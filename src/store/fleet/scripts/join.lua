-- Opens a session, and finds out whether data may have been lost. `epoch` is the last that the caller knew.
local ask, fleet = cjson.decode(ARGV[3]), KEYS[1]
local format, current, run, durable, opens =
    unpack(redis.call('HMGET', fleet, 'format', 'epoch', 'run', 'durable', 'opens'))
if format and format ~= ask.format then
    return redis.error_reply('FORMAT its keys have format ' .. format .. ', and this release reads ' .. ask.format)
end

if not current or run ~= ask.run then
    opens = now + ask.grace
    if not (current and durable == '1' and ask.durable) then
        -- Only a fleet that is new has nothing to lose.
        if format then
            redis.call('HSET', fleet, 'lost', opens)
        end
        -- While the caller was stopped, an instance that it never heard of may have bought.
        if not format and epoch ~= '' and ask.was_stopped then
            redis.call('HSET', fleet, 'buyer:anyone-else', 'awaited')
        end
        current = session
    end
end
if epoch ~= '' and epoch ~= current then
    redis.call('HSET', fleet, 'lost', opens)
end
redis.call('HSET', fleet, 'format', ask.format, 'epoch', current, 'run', ask.run, 'opens', opens)
redis.call('HSET', fleet, 'durable', ask.durable and 1 or 0)
for _, buyer in ipairs(ask.buyers) do
    redis.call('HSETNX', fleet, 'buyer:' .. buyer, 'awaited')
end

redis.call('ZREMRANGEBYSCORE', key('sessions'), 0, now)
redis.call('ZREM', key('sessions'), ask.dead)
redis.call('ZADD', key('sessions'), now + ask.lease, session)
return { current, math.max(opens - now, 0) }
