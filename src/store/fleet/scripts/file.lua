-- Returns a site file, unless the caller has `seen` it and found it wanting. Then the caller becomes the one
-- that fetches it, unless another is.
require_member()
local file, seen, life = KEYS[1], ARGV[3], ARGV[4]
local record, loader = unpack(redis.call('HMGET', file, 'record', 'loader'))
if record and record ~= seen then
    return { 0, record, redis.call('HGET', file, 'text') }
elseif loader and loader ~= session and is_alive(loader) then
    return { 0, false, false }
end
redis.call('HSET', file, 'loader', session)
redis.call('PEXPIRE', file, life)
return { 1, false, false }
