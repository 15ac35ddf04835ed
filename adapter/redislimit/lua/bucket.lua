-- The token bucket. It refills num/den tokens per microsecond, up to burst.
--
-- Limit       num den burst
-- Operations  costs
--             'charge' n maxUsed
--             'refund' n
--             'lease' holder held requested pool lifetime
--             'wait', as in claims.lua
-- Reply       usage acquired at lag fraction
-- State       version expiry at used fraction den, then records: holder tokens expiresAt
--
-- At time at, the bucket lacked used - fraction/den tokens. That is in tokens rather
-- than time, so that it means the same under any other rate. A record is a lease or a claim.
local num, den, burst = struct.unpack('>I8I8I8', ARGV[1], 1)

-- Returns the reply for key, or nil if state, false for a missing key, has another format.
local function processKey(key, state, costs)
  local expiry, at, used, fraction, size = 0, now, 0, 0, 0
  if state then
    size = #state
    if size < 48 or size % 24 ~= 0 then
      return nil
    end
    local storedVersion, storedDen
    storedVersion, expiry, at, used, fraction, storedDen = struct.unpack('>I8I8I8I8I8I8', state, 1)
    if storedVersion ~= version or fraction >= storedDen then
      return nil
    end
    if storedDen ~= den then
      fraction = mulDiv(fraction, den, 0, storedDen)
    end
    -- After a backward step of the clock, refill resumes when the clock reaches at.
    if now > at then
      local refilled
      refilled, fraction = mulDiv(now - at, num, fraction, den)
      at, used = now, used - refilled
    end
  end

  local claims = (operation == 'wait' or size > 48) and loadClaims(state, 49, size, 24, at)
  local claimed = claims and claims.costAhead or 0

  -- Refill past a full bucket is discarded. While there are claims, up to 50 ms of it is
  -- kept for their holders, so that a late wake-up does not lower the rate. It is a
  -- negative used for a holder, and is stored as a bucket that was full surplusTime earlier.
  local surplusTime = 0
  if used <= 0 then
    if operation == 'wait' and (claims.hasCaller or claims.count > 0) then
      local maxTokens, maxFraction = mulDiv(50000, num, 0, den)
      if -used > maxTokens or -used == maxTokens and fraction > maxFraction then
        used, fraction = 0 - maxTokens, maxFraction
      end
      surplusTime = mulDiv(0 - used, den, fraction, num)
    end
    if not (claims and claims.hasCaller) then
      used, fraction = 0, 0
    end
  end

  -- The unexpired leases, except that of a caller who renews.
  local leaseHolder, leases, leased, recordsExpireAt = operation == 'lease' and ARGV[3] + 0, '', 0, 0
  for i = 49, size, 24 do
    local holder, held, expiresAt = struct.unpack('>I8I8I8', state, i)
    if holder <= 1e15 and holder ~= leaseHolder and expiresAt > at then
      leases, leased = leases .. string.sub(state, i, i + 23), leased + held
      recordsExpireAt = math.max(recordsExpireAt, expiresAt)
    end
  end

  local usage, acquired, isChanged = used + claimed, 0, false
  if operation == 'wait' then
    used = math.max(used - ARGV[5], math.min(used, 0))
    acquired = serveWaiters(claims, burst - used - claimed, at, '')
    used, isChanged = used + acquired, state and ARGV[5] ~= '0' or claims.hasCaller
    usage = math.max(used, 0) + claims.costAhead
    if acquired > 0 then
      surplusTime = used > 0 and 0 or mulDiv(0 - used, den, fraction, num)
    end
  elseif operation == 'charge' then
    used, isChanged = math.max(used, math.min(used + ARGV[3], ARGV[4] + 0)), true
  elseif operation == 'refund' then
    isChanged = used > 0
    used = used - ARGV[3]
  elseif not leaseHolder then
    acquired = acquireCosts(costs, burst - usage)
    used = used + acquired
  elseif #leases / 24 < 128 then -- the limit on the number of leases bounds the run time
    -- All leases together stay within pool. Each stays below an equal share, so that a
    -- new holder finds tokens left.
    local held, requested, pool, expiresAt = ARGV[4] + 0, ARGV[5] + 0, ARGV[6] + 0, at + ARGV[7]
    local maxHeld = math.min(requested, pool - leased, math.floor(pool / (#leases / 24 + 2)))
    acquired = math.max(0, math.min(maxHeld - held, burst - usage))
    leases = leases .. struct.pack('>I8I8I8', leaseHolder, held + acquired, expiresAt)
    used, recordsExpireAt = used + acquired, math.max(recordsExpireAt, expiresAt)
  end
  if used <= 0 then
    used, fraction = 0, 0
  end

  if acquired > 0 or isChanged then
    local records = leases
    if claims then
      records, recordsExpireAt = leases .. claims.ahead .. claims.behind, math.max(recordsExpireAt, claims.expiresAt)
    end
    -- A node with a lower rate may have set the expiry, so it moves back only for a full bucket.
    local fullAt, newExpiry = at + (used * den - fraction) / num, expiry
    if used == 0 or fullAt >= expiry * 1000000 or recordsExpireAt >= expiry * 1000000 then
      newExpiry = math.floor(math.max(fullAt, recordsExpireAt) / 1000000) + 1
    end
    storeState(key, struct.pack('>I8I8I8I8I8I8', version, newExpiry, at - surplusTime, used, fraction, den) .. records, newExpiry, expiry)
  end
  return struct.pack('>I8I8I8I8I8I8', 5, usage, acquired, at, at - now, fraction)
end
