-- Takes in an instance's report on each of some lanes, passes their turns on, and returns a view of each.
-- What the pace allows is for the holder of the turn to work out: here `state` is only text.
require_member()
local life = ARGV[3]
local opens, lost = unpack(redis.call('HMGET', key('fleet'), 'opens', 'lost'))
local closed_for = math.max(opens - now, 0)

local function drop_the_dead(lane)
    for _, sessions in ipairs({ lane.open, lane.line }) do
        for who in pairs(sessions) do
            if not is_alive(who) then
                sessions[who] = nil
            end
        end
    end
    if lane.turn and not is_alive(lane.turn) then
        -- It may have sent a request that it never reported.
        lane.turn, lane.lapsed, lane.version = nil, now, lane.version + 1
    end
end

local function take_in(lane, report)
    if report.state then
        -- Rounded up, so that the state never seems older than it is.
        lane.state, lane.written, lane.lapsed, lane.version = report.state, now + 1, nil, lane.version + 1
    end
    if report.release and lane.turn == session then
        lane.turn = nil
    end
    lane.open[session] = report.open > 0 and report.open or nil
    local since = lane.line[session] and lane.line[session].since or lane.serial
    lane.line[session] = report.rank and lane.turn ~= session and { rank = report.rank, since = since } or nil
end

local function pass_the_turn(lane)
    local first
    for who, place in pairs(lane.line) do
        local best = lane.line[first]
        if not best or place.rank < best.rank or (place.rank == best.rank and place.since < best.since) then
            first = who
        end
    end
    if first then
        lane.turn, lane.line[first] = first, nil
    end
end

local views = {}
for at, name in ipairs(KEYS) do
    local report, stored = cjson.decode(ARGV[3 + at]), redis.call('GET', name)
    local lane = stored and cjson.decode(stored) or { version = 0, serial = 0, open = {}, line = {} }
    lane.serial = lane.serial + 1
    drop_the_dead(lane)
    local accepted = not report.state or report.version == lane.version
    if accepted then
        take_in(lane, report)
    end
    if not lane.turn and closed_for == 0 then
        pass_the_turn(lane)
    end
    redis.call('SET', name, cjson.encode(lane), 'PX', life)

    lane.key, lane.now, lane.news = report.key, now, latest_news()
    lane.closed_for, lane.lost = closed_for, tonumber(lost)
    local view = cjson.encode(lane)
    if lane.turn and lane.turn ~= session then
        redis.call('PUBLISH', key('session:' .. lane.turn), view)
    end
    views[at] = { accepted and 1 or 0, view }
end
return views
