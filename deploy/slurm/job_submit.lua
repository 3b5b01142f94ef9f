-- Gives `ebbtide steer slurm` time to see a job before Slurm starts it.
--
-- Put this beside slurm.conf and set JobSubmitPlugins=lua. If the site has a script already, copy all but the last two
-- functions into it, and call ebbtide_defer(job, partitions) at the end of its slurm_job_submit.

-- `ebbtide steer slurm --print-job-submit` fills in either the file in which steering says who opts in, or the choices.
local FILE = nil
local DELAY = "1d"
local ALL = false
local PARTITIONS = {}
local QOS = {}
local ACCOUNTS = {}
local WORD = "ebbtide"

-- If steering is not running, this is all that a job loses.
local SECONDS = 120

-- Until steering has written the file, only the usual word opts in.
local function read_choices()
    local file = FILE and io.open(FILE)
    if not file then return end
    PARTITIONS, QOS, ACCOUNTS = {}, {}, {}
    local names = { partition = PARTITIONS, qos = QOS, account = ACCOUNTS }
    for kind, value in string.gmatch(file:read(65536) or "", "(%a+) ([^\n]+)") do
        if names[kind] then table.insert(names[kind], value) end
        if kind == "word" then WORD = value end
        if kind == "delay" then DELAY = value end
        if kind == "all" then ALL = value == "true" end
    end
    file:close()
end

local function lists(names, name)
    for _, each in ipairs(names) do
        if name ~= nil and each:lower() == name:lower() then return true end
    end
    return false
end

local function is_set(value)
    return value ~= nil and value ~= 0 and value ~= "" and value ~= slurm.NO_VAL
end

local function in_listed_partitions(job, partitions)
    for name, partition in pairs(partitions) do
        if job.partition == nil and partition.flag_default == 1 then return lists(PARTITIONS, name) end
    end
    for name in string.gmatch(job.partition or "?", "[^,]+") do
        if not lists(PARTITIONS, name) then return false end
    end
    return true
end

-- Steering reads a few more spellings, and says in the comment if it cannot read one. This is for a job that starts at once.
local function is_duration(text)
    local rest = text:lower():gsub("%d+%.?%d*[wdhms]%a*", "")
    return text == "0" or (text ~= "" and rest == "") or text:find("^%d+[-:][%d:]+$") or text:find("^[Pp][%dTt]")
end

-- The longest that the job has agreed to wait, as text, or else false.
local function agreed_delay(job, partitions)
    for word in string.gmatch(job.comment or "", '[^%s,;"]+') do
        if word == WORD then return DELAY end
        if word:sub(1, #WORD + 1) == WORD .. "=" then
            local delay = word:sub(#WORD + 2)
            if is_duration(delay) then return delay:find("[1-9]") ~= nil and delay end
            slurm.log_user("%s", "the job is not held: its delay cannot be read, and must be like " .. WORD .. "=6h")
            return false
        end
    end
    local is_listed = ALL
        or in_listed_partitions(job, partitions)
        or lists(QOS, job.qos or job.default_qos or "normal")
        or lists(ACCOUNTS, job.account or job.default_account)
    return is_listed and DELAY
end

-- Steering leaves a job alone that is interactive, held, or tied to a time or to another job.
local function is_movable(job)
    for _, field in ipairs({ "begin_time", "deadline", "dependency", "reservation" }) do
        if is_set(job[field]) then return false end
    end
    local is_alone = job.het_job_offset == nil or job.het_job_offset == slurm.NO_VAL
    return is_alone and is_set(job.script) and job.priority ~= 0 and #(job.comment or "") <= 800
end

local function is_json(text)
    local bare = text:gsub("\\.", ""):gsub('"[^"]*"', "0"):gsub("true", "0"):gsub("false", "0"):gsub("null", "0"):gsub("%s", "")
    local is_whole = bare:find("^%b{}$") or bare:find("^%b[]$") or (bare == "0" and text:find('"'))
    return is_whole and not bare:find("[^%d%[%]{}:,.eE+-]")
end

-- A comment that is JSON stays JSON.
local function with_note(comment, note)
    if not is_set(comment) then return note end
    if not is_json(comment) then return comment .. " " .. note end
    local start, closing, space = comment:match("^(.*)(%S)(%s*)$")
    if closing == '"' then return start .. " " .. note .. closing .. space end
    local comma = start:find("^%s*.%s*$") and "" or ","
    local key = closing == "}" and '"ebbtide_note":' or ""
    return start .. comma .. key .. '"' .. note .. '"' .. closing .. space
end

function ebbtide_defer(job, partitions)
    read_choices()
    local delay = is_movable(job) and agreed_delay(job, partitions)
    if delay then
        slurm.log_user("%s", "this job may be held for up to " .. delay .. " for cheaper electricity. `squeue -o %k` shows until when, "
            .. "and `scontrol update JobId=ID StartTime=now` runs it at once")
        local start = os.time() + SECONDS
        job.begin_time = start
        local time = os.date("%Y-%m-%dT%H:%M:%S%z", start):gsub("%+0000$", "Z"):gsub("([+-]%d%d)(%d%d)$", "%1:%2")
        job.comment = with_note(job.comment, "[ebbtide: waiting until " .. time .. " to look for a cheaper start]")
    end
end

function slurm_job_submit(job, partitions, uid)
    ebbtide_defer(job, partitions)
    return slurm.SUCCESS
end

function slurm_job_modify(request, job, partitions, uid)
    return slurm.SUCCESS
end
