-- Shapes wrk's requests, and prints its totals as a last line of JSON.
-- luacheck: globals wrk init request done

---@param args string[] the pipeline's depth, then optionally a file to POST
function init(args)
  if args[2] then
    local file = assert(io.open(args[2], "rb"))
    wrk.method = "POST"
    wrk.body = file:read("*a")
    file:close()
  end
  local depth = tonumber(args[1])
  -- Once `request` exists wrk calls it before every write, so only a pipeline defines it.
  if depth > 1 then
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
    '{"seconds":%f,"successes":%d,"errors":%d,"p99_ms":%f}',
    summary.duration / 1e6,
    summary.requests - errors.status,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(99) / 1e3
  ))
end
