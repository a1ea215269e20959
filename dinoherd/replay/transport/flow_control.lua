-- Publishes the flow control and returns 1. Returns 0 instead if a later learner incarnation has published one.
local writers_key = KEYS[2]
local flow_control_key = KEYS[3]
local incarnation = ARGV[1]
local write_limit = ARGV[2]
local weights_version = ARGV[3]

local latest_incarnation = tonumber(redis.call("HGET", writers_key, "learner")) or 0
if latest_incarnation > tonumber(incarnation) then
  return 0
end
if latest_incarnation < tonumber(incarnation) then
  -- An earlier copy of the run directory owns the chunks up to this position.
  local head_position = redis.call("HGET", writers_key, "position") or 0
  redis.call("HSET", writers_key, "learner", incarnation, "learner:" .. incarnation .. ":position", head_position)
end
redis.call("XADD", flow_control_key, "MAXLEN", 1, "*", "grant", write_limit, "weights_version", weights_version)
return 1
