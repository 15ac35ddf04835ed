-- The token bucket. It gains num/den tokens a microsecond and holds limit.
--
-- ARGV   the costs to admit, or: 'lease' holder held want pool life
-- Reply  owed lag part taken at
-- State  version expiry at owed part den, then for each lease: holder held ends
--
-- At time at, the bucket lacked owed tokens less part/den of one. That is in
-- tokens rather than time, so that it means the same under any other rate.
local expiry, at, owed, part = 0, now, 0, 0
if state then
  if #state < 48 or #state % 24 ~= 0 then
    return redis.error_reply(foreign)
  end
  local stored, unit
  stored, expiry, at, owed, part, unit = struct.unpack('>I8I8I8I8I8I8', state, 1)
  if stored ~= version or part >= unit then
    return redis.error_reply(foreign)
  end
  if unit ~= den then
    part = divide(part, den, 0, unit)
  end
  -- If the clock has stepped back, refill waits until it has caught up.
  if now > at then
    local gained
    gained, part = divide(now - at, num, part, den)
    at, owed = now, owed - gained
    if owed <= 0 then
      owed, part = 0, 0
    end
  end
end

local holder = ARGV[1] == 'lease' and ARGV[2] + 0
local taken = holder and 0 or admit(limit - owed)

-- Only the leases of others that still run are counted and kept.
local leases, leased, needed = '', 0, 0
if state and (holder or taken > 0) then
  for i = 49, #state, 24 do
    local name, held, ends = struct.unpack('>I8I8I8', state, i)
    if name ~= holder and ends > at then
      leases, leased = leases .. string.sub(state, i, i + 23), leased + held
    end
  end
end

-- All leases together stay within the pool. Each stays below an even share, so
-- that there is some left for a newcomer. 128 of them bound this script's work.
if holder and #leases / 24 < 128 then
  local held, want, pool, ends = ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0, at + ARGV[6]
  local most = math.min(want, pool - leased, math.floor(pool / (#leases / 24 + 2)))
  taken = math.max(0, math.min(most - held, limit - owed))
  leases, needed = leases .. struct.pack('>I8I8I8', holder, held + taken, ends), ends
end

if taken > 0 then
  local full = at + ((owed + taken) * den - part) / num
  local later = expiry
  if full >= expiry * 1000000 or holder then
    later = math.max(expiry, math.floor(math.max(full, needed) / 1000000) + 1)
  end
  store(struct.pack('>I8I8I8I8I8I8', version, later, at, owed + taken, part, den) .. leases, later, expiry)
end
return struct.pack('>I8I8I8I8I8', owed, at - now, part, taken, at)
