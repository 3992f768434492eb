//! Under default settings a subagent holds no real key, and no secret that the server knows is stored.

use serde_json::json;

use crate::support::*;

const KEY: &str = "made-up-key-1234";
const OTHER_KEY: &str = "made-up-key-5678";
const ENDPOINT: &str = "http://127.0.0.1:9/v1";

/// The environment that a preset's program gets, with `KEY` in `K` and `OTHER_KEY` in `O`.
fn environment_of(preset: &str, settings: &str) -> String {
    let sandbox = Sandbox::with_preset(preset, "");
    sandbox.configure(settings);
    let mut server = sandbox.serve_with(&[("K", KEY), ("O", OTHER_KEY)]);
    server.call(json!({"items": ["a"]})).assert_finished(1, 0);
    sandbox.read("environment")
}

#[test]
fn a_preset_with_a_key_and_no_other_setting_holds_a_token() {
    for (preset, key, more) in [
        ("claude", "ANTHROPIC_API_KEY", ""),
        ("claude", "CLAUDE_CODE_OAUTH_TOKEN", ""),
        ("codex", "OPENAI_API_KEY", ""),
        ("gemini", "GEMINI_API_KEY", ""),
        ("opencode", "ANTHROPIC_API_KEY", "model = 'anthropic/m'"),
        ("openhands", "LLM_API_KEY", "model = 'claude-sonnet-4-5'"),
        ("qwen", "OPENAI_API_KEY", &format!("base_url = '{ENDPOINT}'")),
        ("qwen", "OPENAI_API_KEY", &format!("env.OPENAI_BASE_URL = '{ENDPOINT}'")),
        ("claude", "ANTHROPIC_AUTH_TOKEN", &format!("env.ANTHROPIC_BASE_URL = '{ENDPOINT}'")),
    ] {
        let environment = environment_of(preset, &format!("credentials.{key}.env = 'K'\n{more}"));
        assert_mentions(&environment, &[&format!("{key}=relay-")]);
        assert_omits(&environment, &[KEY, ENDPOINT]);
    }
}

#[test]
fn a_second_key_is_not_held_either() {
    for (preset, model, first, second) in [
        ("claude", "m", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ("opencode", "openai/m", "OPENAI_API_KEY", "GROQ_API_KEY"),
    ] {
        let settings =
            format!("model = '{model}'\ncredentials = {{ {first}.env = 'K', {second}.env = 'O' }}");
        assert_omits(&environment_of(preset, &settings), &[KEY, OTHER_KEY]);
    }
}

#[test]
fn a_key_whose_endpoint_only_the_cli_knows_is_not_sent_to_the_usual_one() {
    for (preset, key, more) in [
        ("claude", "ANTHROPIC_API_KEY", "relay = false"),
        ("claude", "ANTHROPIC_API_KEY", "env.CLAUDE_CODE_USE_BEDROCK = '1'"),
        ("codex", "CODEX_API_KEY", r#"args = ['--config=model_provider="own"']"#),
        ("opencode", "MOONSHOT_API_KEY", "model = 'moonshotai/m'"),
        ("opencode", "OPENAI_API_KEY", "model = 'openai/m'\nenv.OPENCODE_CONFIG = 'own.json'"),
    ] {
        let environment = environment_of(preset, &format!("credentials.{key}.env = 'K'\n{more}"));
        assert_mentions(&environment, &[&format!("{key}={KEY}")]);
    }
}

#[test]
fn a_command_with_an_endpoint_and_one_key_holds_a_token() {
    let sandbox = Sandbox::with_agent(r#"env >"$SCRATCH/environment"; echo done"#);
    sandbox.configure(&format!("base_url = '{ENDPOINT}'\ncredentials.MY_KEY.env = 'K'"));
    sandbox.serve_with(&[("K", KEY)]).call(json!({"items": ["a"]})).assert_finished(1, 0);
    assert_mentions(&sandbox.read("environment"), &["MY_KEY=relay-"]);
    assert_omits(&sandbox.read("environment"), &[KEY, ENDPOINT]);
}

#[test]
fn the_key_of_an_agent_that_the_run_does_not_use_is_masked() {
    for source in ["env_file = '~/keys.env'", "env = 'O'"] {
        let sandbox = Sandbox::with_agent(r#"cat "$SCRATCH/copy"; cat "$SCRATCH/copy" >&2"#);
        sandbox.agent("other", "");
        sandbox.configure(&format!("credentials.OTHER_KEY.{source}"));
        put(&sandbox.home.join("keys.env"), format!("OTHER_KEY={OTHER_KEY}"));
        sandbox.write("copy", OTHER_KEY);

        let mut server = sandbox.serve_with(&[("O", OTHER_KEY)]);
        let reply = server.call(json!({"items": ["a"], "agent": "fake"}));

        reply.assert_finished(1, 0);
        assert_mentions(&reply.data.to_string(), &["[masked:OTHER_KEY]"]);
        assert_omits(&sandbox.stored_text(), &[OTHER_KEY]);
    }
}

#[test]
fn another_agents_placeholder_key_stays_an_ordinary_word() {
    let sandbox = Sandbox::with_agent("echo ollama runs it");
    sandbox.agent("other", "");
    sandbox.configure("credentials.OTHER_KEY.env = 'O'");
    let call = json!({"items": ["a"], "agent": "fake"});
    let reply = sandbox.serve_with(&[("O", "ollama")]).call(call);
    assert_mentions(&reply.data.to_string(), &["ollama runs it"]);
}

#[test]
fn a_proxys_password_is_masked() {
    for (variable, value, password) in [
        ("HTTPS_PROXY", "http://me:hunter2-pw@proxy.invalid:3128", "hunter2-pw"),
        ("all_proxy", "socks5://me:p%40ss%2Fw0rd@proxy.invalid", "w0rd"),
        ("http_proxy", "me:sesame@proxy.invalid:8080", "sesame"),
    ] {
        let sandbox = Sandbox::with_agent("env");
        let reply = sandbox.serve_with(&[(variable, value)]).call(json!({"items": ["a"]}));
        reply.assert_finished(1, 0);
        assert_mentions(&sandbox.stored_text(), &[&format!("[masked:{variable}]")]);
        assert_omits(&sandbox.stored_text(), &[password]);
    }
}

#[test]
fn a_real_password_in_a_passed_url_is_masked_and_a_conventional_one_is_not() {
    let sandbox = Sandbox::with_agent("env");
    let database = "postgres://postgres:postgres@localhost/test";
    sandbox.configure(&format!("pass_env = ['PIP_INDEX_URL']\nenv.DATABASE_URL = '{database}'"));
    let index = format!("https://me:{KEY}@packages.invalid/simple");
    let mut server = sandbox.serve_with(&[("PIP_INDEX_URL", &index)]);
    server.call(json!({"items": ["a"]})).assert_finished(1, 0);
    assert_mentions(&sandbox.stored_text(), &["[masked:PIP_INDEX_URL]", database]);
    assert_omits(&sandbox.stored_text(), &[KEY]);
}

#[test]
fn the_tokens_of_the_login_that_pays_are_masked() {
    let sandbox = Sandbox::with_preset("claude", r#"cat "$HOME/.claude/.credentials.json" >&2"#);
    let token = "made-up-access-token-0123456789";
    let login = json!({"claudeAiOauth": {"accessToken": token, "subscriptionType": "max"}});
    put(&sandbox.home.join(".claude/.credentials.json"), login.to_string());
    sandbox.serve().call(json!({"items": ["a"]})).assert_finished(1, 0);
    assert_mentions(&sandbox.stored_text(), &["[masked:login]", "subscriptionType"]);
    assert_omits(&sandbox.stored_text(), &[token]);
}
