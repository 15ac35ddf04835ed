-- The queue of claims, which orders the waiters of different processes.
--
-- A claim is the words: holder cost expiry. It stands for the first waiter of one
-- process, and debits nothing. Its cost is unavailable to later claims and to every
-- other request, until its holder acquires it, withdraws it or stops renewing it.
--
-- The operands of 'wait' are: holder lifetime refund refundAt acquirableCount costs...

-- Reads the records of recordSize bytes in state[first..last], each ending in the
-- three words. Holders up to 1e15 are leases.
local function loadClaims(state, first, last, recordSize, at)
  local caller = operation == 'wait' and ARGV[3] + 0
  local claims = { ahead = '', behind = '', costAhead = 0, totalCost = 0, count = 0, expiresAt = 0 }
  for i = first, last, recordSize do
    local holder, cost, expiresAt = struct.unpack('>I8I8I8', state, i + recordSize - 24)
    if holder == caller then
      claims.hasCaller = true
    elseif holder > 1e15 and expiresAt > at then
      local record = string.sub(state, i, i + recordSize - 1)
      if claims.hasCaller then
        claims.behind = claims.behind .. record
      else
        claims.ahead, claims.costAhead = claims.ahead .. record, claims.costAhead + cost
      end
      claims.totalCost, claims.count = claims.totalCost + cost, claims.count + 1
      claims.expiresAt = math.max(claims.expiresAt, expiresAt)
    end
  end
  return claims
end

-- Acquires the longest prefix of the costs that fits in remaining, and returns its
-- sum. Unless lifetime is 0, the next cost becomes the caller's claim. The claim keeps
-- its position if nothing was acquired, and otherwise moves to the tail.
local function serveWaiters(claims, remaining, at, padding)
  local lifetime, acquired, index = ARGV[4] + 0, 0, 8
  while index < 8 + ARGV[7] and acquired + ARGV[index] <= remaining do
    acquired, index = acquired + ARGV[index], index + 1
  end
  if acquired > 0 then
    claims.ahead, claims.behind, claims.costAhead = claims.ahead .. claims.behind, '', claims.totalCost
  end
  -- The limit on the number of claims bounds the run time.
  if ARGV[index] and lifetime > 0 and claims.count < 256 then
    claims.ahead = claims.ahead .. padding .. struct.pack('>I8I8I8', ARGV[3] + 0, ARGV[index] + 0, at + lifetime)
    claims.hasCaller, claims.expiresAt = true, math.max(claims.expiresAt, at + lifetime)
  end
  return acquired
end
