-- Shapes wrk's requests, and prints its totals as a last line of JSON.
-- luacheck: globals wrk init request done

---@param args string[] the pipeline's depth, a file to POST, and a file of variants; "" is no file
function init(args)
  if args[2] ~= "" then
    local file = assert(io.open(args[2], "rb"))
    wrk.method = "POST"
    wrk.body = file:read("*a")
    file:close()
  end
  local depth = tonumber(args[1])
  -- Once `request` exists wrk calls it before every write, so only these two cases define it.
  if args[3] ~= "" then
    local requests = {}
    for line in io.lines(args[3]) do
      local target, cookie = line:match("^(%S+) ?(.*)$")
      wrk.headers["Cookie"] = cookie ~= "" and cookie or nil
      requests[#requests + 1] = wrk.format(nil, target)
    end
    local turn = 0
    ---@return string
    request = function()
      turn = turn % #requests + 1
      return requests[turn]
    end
  elseif depth > 1 then
    local batch = wrk.format():rep(depth)
    ---@return string
    request = function()
      return batch
    end
  end
end

---@param summary {duration: integer, requests: integer, errors: table<string, integer>}
---@param latency {percentile: fun(self: any, percent: number): integer}
function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"seconds":%f,"successes":%d,"errors":%d,"p50_ms":%f,"p99_ms":%f}',
    summary.duration / 1e6,
    summary.requests - errors.status,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3
  ))
end
