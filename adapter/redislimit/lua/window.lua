-- The sliding window. Time, counted from the Unix epoch, passes num/den buckets per
-- microsecond, and the last bucketCount buckets admit limit in total. If calendarEnd is
-- not 0, the window is instead the interval from calendarStart to calendarEnd.
--
-- Limit       num den limit bucketCount calendarStart calendarEnd
-- Operations  costs
--             'reset'
--             'wait', as in claims.lua
-- Reply       usage acquired at lag calendarEnd, then the entries that count;
--             or only at, if that is outside the calendar interval
-- State       version expiry, then claims: 0 holder cost expiresAt,
--             then an entry for each bucket in use, oldest first: time cost
--
-- An entry has the time of its latest admission rather than a bucket's index, so that it
-- means the same under any other window length. To a reader that does not know claims,
-- each is two expired entries.
local num, den, limit, bucketCount, calendarStart, calendarEnd = struct.unpack('>I8I8I8I8I8I8', ARGV[1], 1)

-- Returns the reply for key, or nil if state, false for a missing key, has another format.
local function processKey(key, state, costs)
  local expiry, at = 0, now
  if state then
    if #state < 32 or #state % 16 ~= 0 or struct.unpack('>I8', state, 1) ~= version then
      return nil
    end
    expiry = struct.unpack('>I8', state, 9)
    -- After a backward step of the clock, the window stays until the clock reaches at.
    at = math.max(now, (struct.unpack('>I8', state, #state - 15)))
  else
    state = ''
  end

  -- An admission at time at stops counting at expiresAt.
  local bucketStart, windowStart, expiresAt = calendarStart, calendarStart, calendarEnd
  if calendarEnd == 0 then
    local _, phase = mulDiv(at, num, 0, den)
    bucketStart, windowStart = at - mulDiv(0, 0, phase, num), at - mulDiv(bucketCount - 1, den, phase, num)
    expiresAt = at + (bucketCount * den - phase) / num
  elseif at < calendarStart or at >= calendarEnd then
    return struct.pack('>I8I8', 1, at)
  end

  local firstEntry = 17
  while firstEntry + 32 < #state and struct.unpack('>I8', state, firstEntry) == 0 do
    firstEntry = firstEntry + 32
  end
  local claims = (operation == 'wait' or firstEntry > 17) and loadClaims(state, 17, firstEntry - 1, 32, at)

  -- A refund goes to the bucket that admitted it, if that still counts.
  local refund, refundAt = 0, 0
  if operation == 'wait' and ARGV[6] + 0 >= windowStart then
    refund, refundAt = ARGV[5] + 0, ARGV[6] + 0
  end

  -- The entries that count start at offset firstLive, and those of the current bucket at firstCurrent.
  local firstLive, firstCurrent, used, currentCost, isChanged = firstEntry, firstEntry, 0, 0, false
  for i = firstEntry, #state, 16 do
    local time, cost = struct.unpack('>I8I8', state, i)
    if refund > 0 and time >= refundAt then
      cost, refund, isChanged = math.max(0, cost - refund), 0, true
      state = string.sub(state, 1, i + 7) .. struct.pack('>I8', cost) .. string.sub(state, i + 16)
    end
    if time < windowStart then
      firstLive, firstCurrent = i + 16, i + 16
    elseif time < bucketStart then
      used, firstCurrent = used + cost, i + 16
    else
      used, currentCost = used + cost, currentCost + cost
    end
  end

  local usage, acquired = used + (claims and claims.costAhead or 0), 0
  if operation == 'wait' then
    acquired = serveWaiters(claims, limit - usage, at, struct.pack('>I8', 0))
    usage, isChanged = used + acquired + claims.costAhead, isChanged or claims.hasCaller
  elseif operation == 'reset' then
    firstLive, currentCost, isChanged = firstCurrent, 0, used > 0
  else
    acquired = acquireCosts(costs, limit - usage)
  end

  if acquired > 0 or isChanged then
    local records = ''
    if claims then
      records, expiresAt = claims.ahead .. claims.behind, math.max(expiresAt, claims.expiresAt)
    end
    local newExpiry = math.max(expiry, math.floor(expiresAt / 1000000) + 1)
    local entries = string.sub(state, firstLive, firstCurrent - 1) .. struct.pack('>I8I8', at, currentCost + acquired)
    storeState(key, struct.pack('>I8I8', version, newExpiry) .. records .. entries, newExpiry, expiry)
  end
  local liveEntries = string.sub(state, firstLive)
  return struct.pack('>I8I8I8I8I8I8', 5 + #liveEntries / 8, usage, acquired, at, at - now, calendarEnd) .. liveEntries
end
