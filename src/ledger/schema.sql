-- docs/reference/formats.md describes these tables.
-- crab inserts into `calls` and `tools`; the triggers
-- keep `turns` and `daily` in step, adding money in whole picodollars so that sums are exact.

CREATE TABLE IF NOT EXISTS calls (
  id TEXT PRIMARY KEY,
  ts TEXT NOT NULL,
  session_id TEXT NOT NULL,
  turn_id TEXT NOT NULL,
  n INTEGER,
  model TEXT NOT NULL,
  served_model TEXT,
  outcome TEXT,
  prompt_tokens INTEGER,
  completion_tokens INTEGER,
  cache_read INTEGER,
  cache_write INTEGER,
  cache_write_long INTEGER,
  cost_usd REAL,
  cost_exact TEXT,
  cost_basis TEXT,
  saved_usd REAL,
  provider_cost_usd REAL,
  unpriced TEXT,
  unpriced_why TEXT,
  modes TEXT,
  price_entry TEXT,
  price_since TEXT,
  price_source TEXT,
  price_window TEXT,
  price_tier INTEGER,
  input_rate TEXT,
  output_rate TEXT,
  cache_read_rate TEXT,
  cache_write_rate TEXT,
  cache_write_long_rate TEXT,
  purpose TEXT,
  miss_cause TEXT,
  miss_tokens INTEGER,
  miss_usd REAL,
  first_token_ms INTEGER,
  duration_ms INTEGER,
  note TEXT,
  searches INTEGER,
  web_search_rate TEXT
);
CREATE INDEX IF NOT EXISTS calls_by_session ON calls (session_id);
CREATE INDEX IF NOT EXISTS misses ON calls (miss_cause, ts, miss_tokens, miss_usd) WHERE miss_cause IS NOT NULL;

CREATE TABLE IF NOT EXISTS tools (
  id TEXT PRIMARY KEY,
  ts TEXT NOT NULL,
  session_id TEXT NOT NULL,
  turn_id TEXT NOT NULL,
  model TEXT NOT NULL,
  name TEXT NOT NULL,
  outcome TEXT NOT NULL,
  duration_ms INTEGER
);

CREATE TABLE IF NOT EXISTS turns (
  id TEXT PRIMARY KEY,
  ts TEXT NOT NULL,
  session_id TEXT NOT NULL,
  model TEXT NOT NULL,
  outcome TEXT,
  calls INTEGER NOT NULL DEFAULT 0,
  prompt_tokens INTEGER,
  completion_tokens INTEGER,
  cache_read INTEGER,
  cache_write INTEGER,
  cost_usd REAL,
  unpriced_calls INTEGER NOT NULL DEFAULT 0,
  tool_calls INTEGER NOT NULL DEFAULT 0,
  tool_errors INTEGER NOT NULL DEFAULT 0
);

-- `day` and `time` are UTC. `time` starts a quarter of an hour, so any zone's days can be summed.
CREATE TABLE IF NOT EXISTS daily (
  day TEXT NOT NULL,
  model TEXT NOT NULL,
  session_id TEXT NOT NULL,
  unpriced TEXT NOT NULL DEFAULT '',
  unpriced_why TEXT NOT NULL DEFAULT '',
  turns INTEGER NOT NULL DEFAULT 0,
  calls INTEGER NOT NULL DEFAULT 0,
  prompt_tokens INTEGER,
  completion_tokens INTEGER,
  cache_read INTEGER,
  cache_write INTEGER,
  hit_tokens INTEGER NOT NULL DEFAULT 0,
  counted_tokens INTEGER NOT NULL DEFAULT 0,
  cost_pico INTEGER,
  saved_pico INTEGER,
  tool_calls INTEGER NOT NULL DEFAULT 0,
  tool_errors INTEGER NOT NULL DEFAULT 0,
  time TEXT NOT NULL,
  PRIMARY KEY (day, time, model, session_id, unpriced, unpriced_why)
) WITHOUT ROWID;

-- How many bytes of each log have been booked.
CREATE TABLE IF NOT EXISTS logs (session_id TEXT PRIMARY KEY, length INTEGER NOT NULL) WITHOUT ROWID;

CREATE TRIGGER count_turn AFTER INSERT ON turns BEGIN
  INSERT INTO daily (day, time, model, session_id, turns) VALUES (
    substr(new.ts, 1, 10), substr(new.ts, 12, 3) || printf('%02d', substr(new.ts, 15, 2) / 15 * 15),
    new.model, new.session_id, 1
  )
  ON CONFLICT DO UPDATE SET turns = turns + 1;
END;

-- coalesce(a + b, a, b) adds what is known, and stays NULL while nothing is.
CREATE TRIGGER count_call AFTER INSERT ON calls BEGIN
  INSERT INTO turns (id, ts, session_id, model)
  VALUES (new.turn_id, new.ts, new.session_id, new.model)
  ON CONFLICT DO NOTHING;

  UPDATE turns SET
    calls = calls + 1,
    prompt_tokens = coalesce(prompt_tokens + new.prompt_tokens, prompt_tokens, new.prompt_tokens),
    completion_tokens =
      coalesce(completion_tokens + new.completion_tokens, completion_tokens, new.completion_tokens),
    cache_read = coalesce(cache_read + new.cache_read, cache_read, new.cache_read),
    cache_write = coalesce(cache_write + new.cache_write, cache_write, new.cache_write),
    cost_usd =
      coalesce((round(cost_usd * 1e12) + round(new.cost_usd * 1e12)) / 1e12, cost_usd, new.cost_usd),
    unpriced_calls = unpriced_calls + (new.cost_usd IS NULL)
  WHERE id = new.turn_id;

  INSERT INTO daily (
    day, time, model, session_id, unpriced, unpriced_why, calls,
    prompt_tokens, completion_tokens, cache_read, cache_write,
    hit_tokens, counted_tokens, cost_pico, saved_pico
  ) VALUES (
    substr(new.ts, 1, 10), substr(new.ts, 12, 3) || printf('%02d', substr(new.ts, 15, 2) / 15 * 15),
    new.model, new.session_id,
    iif(new.cost_usd IS NULL, coalesce(new.unpriced, 'no_price'), ''),
    iif(new.cost_usd IS NULL, coalesce(new.unpriced_why, ''), ''), 1,
    new.prompt_tokens, new.completion_tokens, new.cache_read, new.cache_write,
    iif(new.cache_read <= new.prompt_tokens, new.cache_read, 0),
    iif(new.cache_read <= new.prompt_tokens, new.prompt_tokens, 0),
    CAST(round(new.cost_usd * 1e12) AS INTEGER), CAST(round(new.saved_usd * 1e12) AS INTEGER)
  ) ON CONFLICT DO UPDATE SET
    calls = calls + 1,
    prompt_tokens = coalesce(prompt_tokens + new.prompt_tokens, prompt_tokens, new.prompt_tokens),
    completion_tokens =
      coalesce(completion_tokens + new.completion_tokens, completion_tokens, new.completion_tokens),
    cache_read = coalesce(cache_read + new.cache_read, cache_read, new.cache_read),
    cache_write = coalesce(cache_write + new.cache_write, cache_write, new.cache_write),
    hit_tokens = hit_tokens + excluded.hit_tokens,
    counted_tokens = counted_tokens + excluded.counted_tokens,
    cost_pico = coalesce(cost_pico + excluded.cost_pico, cost_pico, excluded.cost_pico),
    saved_pico = coalesce(saved_pico + excluded.saved_pico, saved_pico, excluded.saved_pico);
END;

CREATE TRIGGER count_tool AFTER INSERT ON tools BEGIN
  UPDATE turns SET
    tool_calls = tool_calls + 1,
    tool_errors = tool_errors + (new.outcome LIKE 'error%')
  WHERE id = new.turn_id;

  INSERT INTO daily (day, time, model, session_id, tool_calls, tool_errors) VALUES (
    substr(new.ts, 1, 10), substr(new.ts, 12, 3) || printf('%02d', substr(new.ts, 15, 2) / 15 * 15),
    new.model, new.session_id, 1, new.outcome LIKE 'error%'
  )
  ON CONFLICT DO UPDATE SET
    tool_calls = tool_calls + 1,
    tool_errors = tool_errors + excluded.tool_errors;
END;
