-- Returns the latest entry's ID and position, without transferring its chunk.
local chunks_key = KEYS[1]
local writers_key = KEYS[2]

local head_entry = redis.call("XREVRANGE", chunks_key, "+", "-", "COUNT", 1)[1]
local head_id = head_entry and head_entry[1] or "0-0"
local head_position = tonumber(redis.call("HGET", writers_key, "position")) or 0
return { head_id, head_position }
