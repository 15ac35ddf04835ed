-- The prologue of both algorithms.
--
-- KEYS       distinct keys; more than one only to acquire costs
-- ARGV[1]    the limit, as words
-- ARGV[1+i]  the costs to acquire for KEYS[i], as words
-- ARGV[2...] alternatively, the name and operands of another operation
-- Reply      for each key, a word count and that many words; none if the format is unknown
--
-- Lua's numbers are doubles, so all arithmetic is on integers below 2^53, which
-- they hold exactly. Times are Unix microseconds, except a key's expiry, which is
-- the first Unix second at which none of its state matters.
--
-- Allocation and number conversion dominate a script's run time, so limits, states
-- and replies are binary: sequences of unsigned 64-bit big-endian words. A server that
-- rejects writes rejects the first, so an error reply implies no change.
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local version, operation = 1, ARGV[2]

-- Miniredis has no struct library. This substitute supports words only.
local struct = rawget(_G, 'struct') or {
  pack = function(_, ...)
    local bytes = {}
    for _, word in ipairs({ ... }) do
      for exponent = 7, 0, -1 do
        bytes[#bytes + 1] = math.floor(word / 256 ^ exponent) % 256
      end
    end
    return string.char(unpack(bytes))
  end,
  unpack = function(format, text, offset)
    local words = {}
    for i = 0, (#format - 1) * 4 - 1 do
      local index = math.floor(i / 8) + 1
      words[index] = (words[index] or 0) * 256 + string.byte(text, offset + i)
    end
    return unpack(words)
  end,
}

-- Returns the quotient and remainder of (a*b + c) / d, for b, c and d up to 2^50.
-- The remainder is always exact, and so is a quotient below 2^53.
local function mulDiv(a, b, c, d)
  local quotient = 0
  while a * b >= 2 ^ 52 do
    -- Move the multiples of d from b and c to the quotient, then halve a and double b.
    local odd, low = a % 2, b % d
    quotient, c = quotient + (b - low) / d * a, c + odd * low
    quotient, c = quotient + (c - c % d) / d, c % d
    a, b = (a - odd) / 2, 2 * low
  end
  c = a * b + c
  return quotient + (c - c % d) / d, c % d
end

-- Acquires each of costs that still fits in remaining, and returns their sum.
local function acquireCosts(costs, remaining)
  local acquired = 0
  for i = 1, #costs, 8 do
    local sum = acquired + struct.unpack('>I8', costs, i)
    if sum <= remaining then
      acquired = sum
    end
  end
  return acquired
end

-- Stores words, which contain expiry, over a state that contained oldExpiry.
local function storeState(key, words, expiry, oldExpiry)
  if expiry == oldExpiry then -- much faster, which is why expiry moves in whole seconds
    return redis.call('SET', key, words, 'KEEPTTL')
  end
  local milliseconds = string.format('%d', expiry * 1000)
  if #milliseconds < 13 then -- truncated to 32 bits, as the words are
    error('redislimit needs a 64-bit server')
  end
  redis.call('SET', key, words, 'PXAT', milliseconds)
end
