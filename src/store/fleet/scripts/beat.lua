-- Renews a session's lease, and returns the news after the caller's last.
require_member()
local lease, last, most = ARGV[3], ARGV[4], ARGV[5]
redis.call('ZADD', KEYS[1], now + lease, session)
for _, id in ipairs(redis.call('ZRANGE', key('news:expiry'), 0, now, 'BYSCORE', 'LIMIT', 0, most)) do
    redis.call('XDEL', key('news'), id)
    redis.call('ZREM', key('news:expiry'), id)
end

local items = {}
for at, entry in ipairs(redis.call('XRANGE', key('news'), '(' .. last .. '-0', '+', 'COUNT', most)) do
    items[at] = { string.match(entry[1], '%d+'), entry[2][2], entry[2][4] }
end
return { latest_news(), items }
