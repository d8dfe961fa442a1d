-- Lets another instance fetch a site file.
if redis.call('HGET', KEYS[1], 'loader') == session then
    redis.call('HDEL', KEYS[1], 'loader')
end
