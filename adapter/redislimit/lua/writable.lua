-- Fails unless the server accepts writes, and changes nothing: the server checks
-- the permission to SET before it finds that the condition is false.
redis.call('SET', KEYS[1], '', 'PX', 1, redis.pcall('GET', KEYS[1]) and 'NX' or 'XX')
return string.rep('\0', 7) .. '\5' .. string.rep('\0', 40) -- a well-formed reply: five zero words
