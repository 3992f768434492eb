//! A key goes only to the endpoint that the user meant.

use serde_json::json;

use crate::support::*;

const KEY: &str = "made-up-key-1234";
const OTHER: &str = "http://127.0.0.1:9/v1";

fn keyed(preset: &str, key: &str, model: &str) -> Sandbox {
    let sandbox = Sandbox::with_preset(
        preset,
        r#"cat "$XDG_DATA_HOME/opencode/auth.json" >"$SCRATCH/login""#,
    );
    sandbox.configure(&format!("model = '{model}'\ncredentials.{key} = {{ env = '{key}' }}"));
    sandbox
}

#[test]
fn qwen_is_never_left_to_choose_where_a_key_goes() {
    let sandbox = keyed("qwen", "OPENAI_API_KEY", "m1");
    let (key, call) = ([("OPENAI_API_KEY", KEY)], json!({"items": ["a"]}));
    assert_mentions(
        &sandbox.serve_with(&key).refusal(call.clone()),
        &["base_url", "OPENAI_API_KEY"],
    );
    assert!(sandbox.launches().is_empty());
    sandbox.configure(&format!("env.OPENAI_BASE_URL = '{OTHER}'"));
    sandbox.serve_with(&key).call(call).assert_finished(1, 0);
}

#[test]
fn a_key_that_the_shell_sends_to_another_endpoint_is_not_sent_to_the_usual_one() {
    for (preset, key, variable) in [
        ("claude", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"),
        ("codex", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
        ("gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
        ("opencode", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
        ("openhands", "LLM_API_KEY", "LLM_BASE_URL"),
    ] {
        let sandbox = keyed(preset, key, "openai/m1");
        let (shell, call) = ([(key, KEY), (variable, OTHER)], json!({"items": ["a"]}));
        assert_mentions(&sandbox.serve_with(&shell).refusal(call.clone()), &[variable, "base_url"]);
        assert!(sandbox.launches().is_empty());
        sandbox.configure(&format!("base_url = '{OTHER}'"));
        sandbox.serve_with(&shell).call(call).assert_finished(1, 0);
    }
}

#[test]
fn a_provider_in_settings_that_codex_does_not_load_is_not_replaced_in_silence() {
    let sandbox = Sandbox::with_preset("codex", "");
    put(&sandbox.home.join(".codex/config.toml"), "model_provider = 'azure'");
    let call = json!({"items": ["a"]});
    assert_mentions(&sandbox.serve().refusal(call.clone()), &["model_provider", "config.toml"]);
    sandbox.configure(r#"args = ['--config=model_provider="openai"']"#);
    sandbox.serve().call(call).assert_finished(1, 0);
}

#[test]
fn a_calls_model_does_not_take_the_one_key_of_openhands_to_another_vendor() {
    let stored = Sandbox::with_preset("openhands", "");
    let settings = json!({"llm": {"model": "anthropic/big", "api_key": KEY}});
    put(&stored.home.join(".openhands/agent_settings.json"), settings.to_string());
    for sandbox in [stored, keyed("openhands", "LLM_API_KEY", "anthropic/big")] {
        let mut server = sandbox.serve_with(&[("LLM_API_KEY", KEY)]);
        let refusal = server.refusal(json!({"items": ["a"], "model": "deepseek/chat"}));
        assert_mentions(&refusal, &["anthropic", "deepseek"]);
        server.call(json!({"items": ["a"], "model": "claude-small"})).assert_finished(1, 0);
    }
}

#[test]
fn opencode_gets_its_stored_login_only_for_a_vendor_with_no_named_key() {
    let sandbox = keyed("opencode", "GEMINI_API_KEY", "google/m1");
    put(&sandbox.home.join(".local/share/opencode/auth.json"), "stored");
    let mut server = sandbox.serve_with(&[("GEMINI_API_KEY", KEY)]);
    for (model, login, paid_by) in
        [("google/m1", "", "key GEMINI"), ("openai/m2", "stored", "login")]
    {
        let reply = server.call(json!({"items": ["a"], "model": model}));
        assert_eq!(sandbox.read("login"), login);
        assert_mentions(string(&reply.data["agents"][0]["paid_by"]), &[paid_by]);
    }
    assert_mentions(
        &sandbox.read("environment"),
        &[&format!("GOOGLE_GENERATIVE_AI_API_KEY={KEY}")],
    );
}

#[test]
fn an_endpoint_that_is_stored_beside_a_key_or_in_the_clis_settings_is_not_left_out() {
    let gateway = json!({"env": {"ANTHROPIC_BASE_URL": OTHER}}).to_string();
    let stored = json!({"llm": {"model": "openai/big", "base_url": OTHER}}).to_string();
    let pair = format!("OPENAI_API_KEY={KEY}\nOPENAI_BASE_URL={OTHER}");
    for (preset, credential, file, text) in [
        ("codex", "OPENAI_API_KEY.env_file = '~/.env'", ".env", pair),
        ("codex", "", ".codex/config.toml", format!("openai_base_url = '{OTHER}'")),
        (
            "claude",
            "ANTHROPIC_AUTH_TOKEN.env = 'ANTHROPIC_AUTH_TOKEN'",
            ".claude/settings.json",
            gateway,
        ),
        (
            "openhands",
            "LLM_API_KEY.env = 'ANTHROPIC_AUTH_TOKEN'",
            ".openhands/agent_settings.json",
            stored,
        ),
    ] {
        let sandbox = Sandbox::with_preset(preset, "");
        sandbox.configure(&format!("credentials = {{ {credential} }}"));
        put(&sandbox.home.join(file), text);
        let mut server = sandbox.serve_with(&[("ANTHROPIC_AUTH_TOKEN", KEY)]);
        let refusal = server.refusal(json!({"items": ["a"], "model": "openai/small"}));
        assert_mentions(&refusal, &["base_url"]);
        assert!(sandbox.launches().is_empty(), "{file}");
    }
}

#[test]
fn claudes_endpoint_under_env_is_pinned_against_a_projects_settings() {
    let sandbox = Sandbox::with_preset(
        "claude",
        r#"cat "$CLAUDE_CODE_TMPDIR/settings.json" >"$SCRATCH/settings""#,
    );
    sandbox.configure(&format!(
        "env.ANTHROPIC_BASE_URL = '{OTHER}'\ncredentials.ANTHROPIC_AUTH_TOKEN.env = 'K'"
    ));
    sandbox.serve_with(&[("K", KEY)]).call(json!({"items": ["a"]})).assert_finished(1, 0);
    assert_mentions(&sandbox.read("settings"), &[r#""ANTHROPIC_BASE_URL": "http://127.0.0.1:"#]);
    assert_omits(&sandbox.read("settings"), &[OTHER]);

    sandbox.configure("relay = false");
    sandbox.serve_with(&[("K", KEY)]).call(json!({"items": ["a"]})).assert_finished(1, 0);
    assert_mentions(&sandbox.read("settings"), &[OTHER]);
}

#[test]
fn opencode_masks_any_vendors_key_and_gives_an_endpoint_the_one_that_is_named_after_it() {
    let sandbox = Sandbox::with_preset("opencode", r#"echo "$GROQ_API_KEY" >&2"#);
    sandbox.configure(
        "relay = false\nmodel = 'm'\nbase_url = 'http://openrouter.invalid/v1'\npass_env = ['GROQ_API_KEY']\nenv.SHOP_API_KEY = 'only-for-the-tests'\n\
         credentials = { OPENAI_API_KEY.env = 'K', OPENROUTER_API_KEY.env = 'K' }",
    );
    let mut server = sandbox.serve_with(&[("GROQ_API_KEY", KEY), ("K", "another-made-up-key")]);
    let call = json!({"items": ["a"], "verify": r#"[ -n "$SHOP_API_KEY" ]"#});
    server.call(call).assert_finished(1, 0);
    assert_mentions(&sandbox.read("environment"), &[r#""env":["OPENROUTER_API_KEY"]"#]);
    assert_mentions(&sandbox.stored_text(), &["[masked:GROQ_API_KEY]"]);
    assert_omits(&sandbox.stored_text(), &[KEY]);
}
