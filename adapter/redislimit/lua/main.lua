-- The epilogue of both algorithms, each of which defines processKey.
local replies = {}
for i = 1, #KEYS do
  local state, reply = redis.pcall('GET', KEYS[i]), nil
  if not state or not state.err then
    reply = processKey(KEYS[i], state, ARGV[1 + i])
  elseif not string.find(state.err, 'WRONGTYPE') then
    return state
  end
  replies[i] = reply or struct.pack('>I8', 0)
end
return replies[2] and table.concat(replies) or replies[1]
