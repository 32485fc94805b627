-- Sets the body of wrk's request, and prints its totals as a last line of JSON.
-- luacheck: globals wrk init done

---@param args string[] a file to POST, if any
function init(args)
  if args[1] then
    local file = assert(io.open(args[1], "rb"))
    wrk.method = "POST"
    wrk.body = file:read("*a")
    file:close()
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
