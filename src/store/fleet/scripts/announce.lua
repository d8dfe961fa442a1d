-- Adds an item to the news. It is kept for `life` milliseconds, or for good if that is 0.
require_member()
local process, item, life = ARGV[3], ARGV[4], tonumber(ARGV[5])
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
local number = math.max(latest_news(), last and tonumber(string.match(last[1], '%d+')) or 0) + 1
local id = redis.call('XADD', KEYS[1], number .. '-0', 'from', process, 'item', item)
redis.call('HSET', key('fleet'), 'news', number)
if life > 0 then
    redis.call('ZADD', key('news:expiry'), now + life, id)
end
redis.call('PUBLISH', KEYS[1], '')
