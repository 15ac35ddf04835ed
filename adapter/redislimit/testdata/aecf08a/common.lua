-- The start of every script, after a line that sets num, den, limit and buckets.
--
-- Lua's numbers are doubles, so all arithmetic is on whole numbers below 2^53,
-- which they hold exactly. Times are Unix microseconds, but for a key's expiry,
-- which is the first Unix second at which none of its state matters.
--
-- The server's time in Lua is what bounds decisions a second, and most of it goes
-- on garbage and on converting numbers. So the limit is part of the script, and
-- states and replies are binary: rows of unsigned 64-bit big-endian words.
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local version, foreign = 1, 'WEIRFORMAT the key holds something else'

-- The stored words, false if there are none, or an error.
local state = redis.pcall('GET', KEYS[1])
if state and state.err then
  return string.find(state.err, 'WRONGTYPE') and redis.error_reply(foreign) or state
end

-- Miniredis has no struct library. This stands in for it, for words only.
local struct = rawget(_G, 'struct') or {
  pack = function(_, ...)
    local bytes = {}
    for _, word in ipairs({ ... }) do
      for place = 7, 0, -1 do
        bytes[#bytes + 1] = math.floor(word / 256 ^ place) % 256
      end
    end
    return string.char(unpack(bytes))
  end,
  unpack = function(format, text, from)
    local words = {}
    for i = 0, (#format - 1) * 4 - 1 do
      local word = math.floor(i / 8) + 1
      words[word] = (words[word] or 0) * 256 + string.byte(text, from + i)
    end
    return unpack(words)
  end,
}

-- Returns the quotient and remainder of (a*b + c) / d, for b, c and d up to 2^50.
-- The remainder is always exact, and so is a quotient below 2^53.
local function divide(a, b, c, d)
  local whole = 0
  for _ = 1, 53 do
    if a * b < 2 ^ 52 then
      break
    end
    -- Too large: take whole multiples of d out of b and c, then halve a and double b.
    local odd, low = a % 2, b % d
    whole, c = whole + (b - low) / d * a, c + odd * low
    whole, c = whole + (c - c % d) / d, c % d
    a, b = (a - odd) / 2, 2 * low
  end
  c = a * b + c
  return whole + (c - c % d) / d, c % d
end

-- Admits each cost in ARGV that still fits, and returns their sum.
local function admit(room)
  local taken = 0
  for i = 1, #ARGV do
    local sum = taken + ARGV[i]
    if sum <= room then
      taken = sum
    end
  end
  return taken
end

-- Stores words, which hold expiry, in place of a state that held old.
local function store(words, expiry, old)
  if expiry == old then -- much the cheaper, which is why expiry moves in whole seconds
    return redis.call('SET', KEYS[1], words, 'KEEPTTL')
  end
  local milliseconds = string.format('%d', expiry * 1000)
  if #milliseconds < 13 then -- it was cut to 32 bits, as the words have been
    error('redislimit needs a 64-bit server')
  end
  redis.call('SET', KEYS[1], words, 'PXAT', milliseconds)
end
