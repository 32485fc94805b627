-- Has wrk send varied or pipelined requests. The benchmark sets two values above this text:
-- DEPTH is the number of requests in a pipeline. VARIANTS has a line for each target to ask for in
-- turn, where a space and a cookie may follow the target.
-- luacheck: globals wrk init request DEPTH VARIANTS

local set_body = init

---@param args string[]
function init(args)
  set_body(args)
  -- Once `request` exists wrk calls it before every write, so only these two cases define it.
  if VARIANTS ~= "" then
    local requests = {}
    for target, cookie in VARIANTS:gmatch("(%S+) ?([^\n]*)") do
      wrk.headers["Cookie"] = cookie ~= "" and cookie or nil
      requests[#requests + 1] = wrk.format(nil, target)
    end
    local turn = 0
    ---@return string
    request = function()
      turn = turn % #requests + 1
      return requests[turn]
    end
  elseif DEPTH > 1 then
    local batch = wrk.format():rep(DEPTH)
    ---@return string
    request = function()
      return batch
    end
  end
end
