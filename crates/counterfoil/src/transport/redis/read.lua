-- Takes the next batch for one consumer of a group. It is a script because no command
-- bounds a read in bytes, or removes a consumer only if it holds nothing.

---@type { call: fun(command: string, ...: string|number): any }
local redis = redis
---@type string, string, string
local stream, group, consumer = KEYS[1], ARGV[1], ARGV[2]
---@type number, number, number
local takeover_ms, max_entries, max_bytes = ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0

---@param list any[]
---@return table<string, any>
local function named(list)
  local values = {}
  for i = 1, #list, 2 do
    values[list[i]] = list[i + 1]
  end
  return values
end

---@return table<string, any>
local function group_state()
  if redis.call("EXISTS", stream) == 1 then
    for _, list in ipairs(redis.call("XINFO", "GROUPS", stream)) do
      local state = named(list)
      if state.name == group then
        return state
      end
    end
  end
  redis.call("XGROUP", "CREATE", stream, group, "0", "MKSTREAM")
  return group_state()
end

local entries, bytes = {}, 0

---@return boolean
local function has_room()
  return #entries < max_entries and bytes < max_bytes
end

---@param entry [string, string[]]
local function add(entry)
  entries[#entries + 1] = entry
  local fields = entry[2]
  for i = 1, #fields do
    bytes = bytes + #fields[i]
  end
end

local function take_pending()
  local pending = redis.call("XPENDING", stream, group, "IDLE", takeover_ms, "-", "+", max_entries)
  if #pending == 0 then
    pending = redis.call("XPENDING", stream, group, "-", "+", max_entries, consumer)
  end
  for _, held in ipairs(pending) do
    if not has_room() then
      break
    end
    -- Claiming a trimmed entry would forget it. It stays pending, with no fields,
    -- until its loss has been stored and acknowledged.
    local id = held[1]
    local entry = redis.call("XRANGE", stream, id, id)[1]
    if entry then
      redis.call("XCLAIM", stream, group, consumer, 0, id, "JUSTID")
    end
    add(entry or { id, {} })
  end
end

-- A few at a time, since their size is unknown. Those that find no room stay pending,
-- and so lead the next batch.
local function take_new()
  while has_room() do
    local count = math.min(10, max_entries - #entries)
    local reply = redis.call("XREADGROUP", "GROUP", group, consumer, "COUNT", count, "STREAMS", stream, ">")
    if not reply then
      break
    end
    for _, entry in ipairs(reply[1][2]) do
      if has_room() then
        add(entry)
      end
    end
  end
end

-- A living consumer that is removed comes back with its next read.
local function remove_idle_consumers()
  for _, list in ipairs(redis.call("XINFO", "CONSUMERS", stream, group)) do
    local other = named(list)
    if other.name ~= consumer and other.pending == 0 and other.idle >= takeover_ms then
      redis.call("XGROUP", "DELCONSUMER", stream, group, other.name)
    end
  end
end

local before = group_state()
if max_entries > 0 then
  take_pending()
  if #entries == 0 then
    take_new()
  end
  remove_idle_consumers()
end
return { before["last-delivered-id"], before.pending, entries }
