-- The sliding window. Time, counted from the Unix epoch, passes num/den buckets
-- a microsecond, and the last so many buckets may admit limit between them.
--
-- ARGV   the costs to admit
-- Reply  spent now at, then the entries that still count
-- State  version expiry, then an entry for each bucket in use, oldest first: time cost
--
-- An entry has the time of its latest admission rather than a bucket's number,
-- so that it means the same under any other length of window.
local expiry, at = 0, now
if state then
  if #state < 32 or #state % 16 ~= 0 or struct.unpack('>I8', state, 1) ~= version then
    return redis.error_reply(foreign)
  end
  expiry = struct.unpack('>I8', state, 9)
  -- If the clock has stepped back, the window stays until it has caught up.
  at = math.max(now, (struct.unpack('>I8', state, #state - 15)))
else
  state = ''
end

-- The current bucket is phase/den gone. It begins at current, the window at oldest.
local _, phase = divide(at, num, 0, den)
local current, oldest = at - divide(0, 0, phase, num), at - divide(buckets - 1, den, phase, num)

-- The entries that count start at first, and those of the current bucket at latest.
local first, latest, spent, merged = 17, 17, 0, 0
for i = 17, #state, 16 do
  local time, cost = struct.unpack('>I8I8', state, i)
  if time < oldest then
    first, latest = i + 16, i + 16
  elseif time < current then
    spent, latest = spent + cost, i + 16
  else
    spent, merged = spent + cost, merged + cost
  end
end

local taken = admit(limit - spent)
if taken > 0 then
  local later = math.max(expiry, math.floor((at + (buckets * den - phase) / num) / 1000000) + 1)
  local entries = string.sub(state, first, latest - 1) .. struct.pack('>I8I8', at, merged + taken)
  store(struct.pack('>I8I8', version, later) .. entries, later, expiry)
end
return struct.pack('>I8I8I8', spent, now, at) .. string.sub(state, first)
