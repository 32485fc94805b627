-- Every operation on shared sessions. ARGV[1] names it, and the rest are its arguments.
--
-- KEYS[1] is the app's index: a sorted set of its ids, scored by when they expire. A session is a
-- hash at "<index>:<id>" with these fields:
--   data         what the app saved
--   used         when it was last used
--   holder       the token of the request that took it last, which alone may write
--   lease        until when no other request may take it; 0 once it is closed
--   next, claim  the token that has the next turn, and until when; this keeps servers fair
-- Times are milliseconds on the store's clock, so the servers' clocks play no part.
-- An operation that is sent twice, because its reply was lost, changes nothing more.

-- luacheck: read globals redis KEYS ARGV
---@diagnostic disable: undefined-global

local LEASE = 3000
local CLAIM = 100

local clock = redis.call("TIME")
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

---@type string
local index = KEYS[1]

---@param id string
---@return string
local function key(id)
  return index .. ":" .. id
end

--- Counts a use. A session that is held lives at least as long as its lease.
---@param id string
---@param timeout string
local function touch(id, timeout)
  local expires = math.max(now + timeout, tonumber(redis.call("HGET", key(id), "lease")) or 0)
  redis.call("HSET", key(id), "used", now)
  redis.call("PEXPIREAT", key(id), expires)
  redis.call("ZADD", index, expires, id)
  if redis.call("PTTL", index) < expires - now then
    redis.call("PEXPIREAT", index, expires)
  end
end

---@param id string
---@param token string
---@param timeout string
local function hold(id, token, timeout)
  redis.call("HSET", key(id), "holder", token, "lease", now + LEASE)
  touch(id, timeout)
end

---@param id string
---@param token string
---@return boolean
local function is_holder(id, token)
  return redis.call("HGET", key(id), "holder") == token
end

---@param id string
---@return boolean
local function is_open(id)
  return redis.call("HGET", key(id), "lease") ~= "0"
end

local operations = {}

--- Gives whether the caller must ask again, and the data if it now holds the session.
---@param id string
---@param token string
---@param timeout string
---@return table
function operations.open(id, token, timeout)
  local fields = redis.call("HMGET", key(id), "holder", "lease", "next", "claim")
  local holder, lease, next_token, claim = fields[1], fields[2], fields[3], fields[4]
  if not holder then
    return { 0, false }
  end
  if holder ~= token then
    if claim and tonumber(claim) > now and next_token ~= token then
      return { 1, false }
    end
    if tonumber(lease) > now then
      redis.call("HSET", key(id), "next", token, "claim", now + CLAIM)
      return { 1, false }
    end
    redis.call("HDEL", key(id), "next", "claim")
  end
  hold(id, token, timeout)
  return { 0, redis.call("HGET", key(id), "data") }
end

---@param id string
---@param timeout string
---@return string|false
function operations.peek(id, timeout)
  local data = redis.call("HGET", key(id), "data")
  if data then
    touch(id, timeout)
  end
  return data
end

---@param id string
---@param token string
---@param timeout string
---@param max string
---@return integer
function operations.create(id, token, timeout, max)
  -- A few at a time: after a quiet night the whole index may have expired.
  local expired = redis.call("ZCOUNT", index, "-inf", now)
  if expired > 0 then
    redis.call("ZREMRANGEBYRANK", index, 0, math.min(expired, 100) - 1)
  end
  if operations.count() >= tonumber(max) and not is_holder(id, token) then
    return 0
  end
  redis.call("HSET", key(id), "data", "")
  hold(id, token, timeout)
  return 1
end

---@param old string
---@param token string
---@param timeout string
---@param new string
---@return integer
function operations.rename(old, token, timeout, new)
  if is_holder(old, token) then
    redis.call("RENAME", key(old), key(new))
    redis.call("HDEL", key(new), "next", "claim")
    redis.call("ZREM", index, old)
    hold(new, token, timeout)
  end
  return is_holder(new, token) and 1 or 0
end

---@param id string
---@param token string
---@param timeout string
---@param data string?
---@return integer
function operations.close(id, token, timeout, data)
  if not is_holder(id, token) then
    return 0
  end
  if data then
    redis.call("HSET", key(id), "data", data)
  end
  redis.call("HSET", key(id), "lease", 0)
  touch(id, timeout)
  return 1
end

--- Needs no token: a logout must win even when its lease has run out.
---@param id string
function operations.destroy(id)
  redis.call("DEL", key(id))
  redis.call("ZREM", index, id)
end

--- Renews leases. Each key is an index, and has an id, a token and a timeout in ARGV.
function operations.extend()
  for place, app_index in ipairs(KEYS) do
    index = app_index
    local id, token, timeout = ARGV[3 * place - 1], ARGV[3 * place], ARGV[3 * place + 1]
    if is_holder(id, token) and is_open(id) then
      hold(id, token, timeout)
    end
  end
end

---@return integer
function operations.count()
  return redis.call("ZCOUNT", index, now + 1, "+inf")
end

--- Gives the next cursor, and the id and idle time of each session that the action applied to.
---@param cursor string
---@param action "list"|"expire"|"clear"
---@param least_idle string
---@return table
function operations.scan(cursor, action, least_idle)
  local scan, found = redis.call("ZSCAN", index, cursor, "COUNT", 500), {}
  for place = 1, #scan[2], 2 do
    local id = scan[2][place]
    local fields = redis.call("HMGET", key(id), "used", "lease")
    if fields[1] then
      local is_held = tonumber(fields[2]) > now
      local idle = is_held and 0 or math.max(now - fields[1], 0)
      if action ~= "expire" or (not is_held and idle >= tonumber(least_idle)) then
        table.insert(found, id)
        table.insert(found, idle)
        if action ~= "list" then
          operations.destroy(id)
        end
      end
    end
  end
  return { scan[1], found }
end

--- Writes, because a replica or a store that is out of memory still answers PING.
function operations.probe()
  redis.call("SET", KEYS[1], "", "PX", 1000)
end

return operations[ARGV[1]](ARGV[2], ARGV[3], ARGV[4], ARGV[5])
