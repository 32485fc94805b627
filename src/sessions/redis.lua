-- Every operation on shared sessions. ARGV[1] names it, and the rest are its arguments.
--
-- KEYS[1] is the app's index: a sorted set of its ids, scored by when they expire. A session is a
-- hash at "<index>:<id>" with these fields:
--   data         what the app saved
--   used         when it was last used
--   holder       the token of the request that took it last, which alone may write
--   lease        until when no other request may take it; 0 once it is closed
--   next, claim  the token that has the next turn, and until when; this keeps servers fair
-- "<index>:new" is a sorted set like the index, of the sessions whose cookie has never come back.
-- At the app's limit, the oldest of those makes room.
-- Times are milliseconds on the store's clock, so the servers' clocks play no part.
-- An operation that is sent twice, because its reply was lost, changes nothing more.

-- luacheck: read globals redis KEYS ARGV
---@diagnostic disable: undefined-global

local LEASE = 3000
local CLAIM = 100
-- How many new sessions one call looks at to make room.
local MOST_CANDIDATES = 1000
-- How many sessions one call lists or ends.
local BATCH = 500

local clock = redis.call("TIME")
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

---@type string
local index = KEYS[1]

---@param id string
---@return string
local function key(id)
  return index .. ":" .. id
end

--- Lists a session in a sorted set, which lasts as long as any that it lists.
---@param set string
---@param id string
---@param expires number
local function list(set, id, expires)
  redis.call("ZADD", set, expires, id)
  if redis.call("PTTL", set) < expires - now then
    redis.call("PEXPIREAT", set, expires)
  end
end

--- Counts a use. A session that is held lives at least as long as its lease.
---@param id string
---@param timeout string
local function touch(id, timeout)
  local expires = math.max(now + timeout, tonumber(redis.call("HGET", key(id), "lease")) or 0)
  redis.call("HSET", key(id), "used", now)
  -- A key lives through its last millisecond, at which the index already counts it as gone.
  redis.call("PEXPIREAT", key(id), expires - 1)
  list(index, id, expires)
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

--- Gives nil for a session that is gone, and 0 for one that is held.
---@param id string
---@return number?
local function idle_time(id)
  local fields = redis.call("HMGET", key(id), "used", "lease")
  if not fields[1] then
    return nil
  end
  return tonumber(fields[2]) > now and 0 or math.max(now - fields[1], 0)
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
  redis.call("ZREM", key("new"), id)
  return { 0, redis.call("HGET", key(id), "data") }
end

---@param id string
---@param timeout string
---@return string|false
function operations.peek(id, timeout)
  local data = redis.call("HGET", key(id), "data")
  if data then
    touch(id, timeout)
    redis.call("ZREM", key("new"), id)
  end
  return data
end

--- Evicts new sessions that no request holds, until there are fewer than `max` of any kind.
---@param max number
---@return boolean
local function make_room(max)
  local rank = 0
  for _ = 1, MOST_CANDIDATES do
    local id = redis.call("ZRANGE", key("new"), rank, rank)[1]
    if not id then
      break
    elseif (tonumber(redis.call("HGET", key(id), "lease")) or 0) > now then
      rank = rank + 1
    else
      operations.destroy(id)
      if operations.count() < max then
        return true
      end
    end
  end
  return false
end

--- Gives whether it made the session, and whether the app was at its limit.
---@param id string
---@param token string
---@param timeout string
---@param max string
---@return table
function operations.create(id, token, timeout, max)
  if redis.call("EXISTS", key(id)) == 1 then
    return { 1, 0 }
  end
  -- A few at a time: after a quiet night the whole index may have expired.
  for _, set in ipairs({ index, key("new") }) do
    local expired = redis.call("ZCOUNT", set, "-inf", now)
    if expired > 0 then
      redis.call("ZREMRANGEBYRANK", set, 0, math.min(expired, 100) - 1)
    end
  end
  local is_at_max = operations.count() >= tonumber(max)
  if is_at_max and not make_room(tonumber(max) or 0) then
    return { 0, 1 }
  end
  redis.call("HSET", key(id), "data", "")
  hold(id, token, timeout)
  list(key("new"), id, now + timeout)
  return { 1, is_at_max and 1 or 0 }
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
    if redis.call("ZREM", key("new"), old) == 1 then
      list(key("new"), new, now + timeout)
    end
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
  redis.call("ZREM", key("new"), id)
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
---@param action "list"|"expire"
---@param least_idle string
---@return table
function operations.scan(cursor, action, least_idle)
  local scan, found = redis.call("ZSCAN", index, cursor, "COUNT", BATCH), {}
  for place = 1, #scan[2], 2 do
    local id = scan[2][place]
    local idle = idle_time(id)
    if idle and idle >= tonumber(least_idle) then
      table.insert(found, id)
      table.insert(found, idle)
      if action == "expire" then
        operations.destroy(id)
      end
    end
  end
  return { scan[1], found }
end

--- Ends a batch of sessions. Gives whether any are left, and the id and idle time of each that it
--- ended. It needs no cursor, which a session could get behind by being renamed.
---@return table
function operations.expire_all()
  local found = {}
  for _, id in ipairs(redis.call("ZRANGE", index, 0, BATCH - 1)) do
    local idle = idle_time(id)
    if idle then
      table.insert(found, id)
      table.insert(found, idle)
    end
    operations.destroy(id)
  end
  return { redis.call("EXISTS", index), found }
end

--- Writes, because a replica or a store that is out of memory still answers PING.
function operations.probe()
  redis.call("SET", KEYS[1], "", "PX", 1000)
end

return operations[ARGV[1]](ARGV[2], ARGV[3], ARGV[4], ARGV[5])
