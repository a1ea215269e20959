-- Appends a chunk unless the call is a retry. Returns the chunk's position and the latest flow control entry.
local chunks_key = KEYS[1]
local writers_key = KEYS[2]
local flow_control_key = KEYS[3]
local writer_id = ARGV[1]
local sequence_number = tonumber(ARGV[2])
local data = ARGV[3]
local max_chunks = ARGV[4]

local sequence_field = writer_id .. ":sequence"
local position_field = writer_id .. ":position"
local stored = redis.call("HMGET", writers_key, sequence_field, position_field, "position")
local last_sequence_number = tonumber(stored[1]) or 0
local position = tonumber(stored[2])
local head_position = tonumber(stored[3]) or 0

if sequence_number > last_sequence_number then
  position = head_position + 1
  -- Entry IDs are timestamps: counter-based IDs would be reused after the append-only file lost its tail.
  redis.call("XADD", chunks_key, "MAXLEN", max_chunks, "*", "position", position, "data", data)
  redis.call("HSET", writers_key, sequence_field, sequence_number, position_field, position, "position", position)
end
return { position, redis.call("XREVRANGE", flow_control_key, "+", "-", "COUNT", 1) }
