//! Bedrock, Azure and Vertex: their addresses, tokens and prices.

use std::fs;

use crate::rig::*;

fn with_variables(script: Vec<Reply>, variables: &[(&'static str, &str)]) -> Project {
    let mut project = Project::playing(script);
    let url = project.server.url.clone();
    project
        .variables
        .extend(variables.iter().map(|(name, value)| (*name, value.replace("URL", &url))));
    project
}

#[test]
fn an_address_follows_from_the_usual_variables_and_a_missing_one_is_named() {
    let mut project = with_variables(
        Vec::new(),
        &[
            ("AWS_BEARER_TOKEN_BEDROCK", "token"),
            ("AZURE_OPENAI_API_KEY", "token"),
            ("ANTHROPIC_FOUNDRY_API_KEY", "token"),
            // The test's server takes the place of a proxy, so that nothing leaves the machine.
            ("https_proxy", "URL"),
        ],
    );
    project.configure("max_retries = 0\n[providers.vertex]\napi_key_command = 'echo token'");
    let complaint = |project: &Project, provider: &str| {
        project.crab(&["run", "--model", &format!("{provider}/m"), "go"]).exits(1).stderr
    };
    assert_has(complaint(&project, "bedrock"), "set AWS_REGION or AWS_DEFAULT_REGION");
    project.variables.extend(
        [
            ("AWS_REGION", "eu-west-1"),
            ("AZURE_RESOURCE_NAME", "team"),
            ("ANTHROPIC_FOUNDRY_RESOURCE", "team"),
            ("CLOUD_ML_REGION", "eu"),
            ("GOOGLE_CLOUD_PROJECT", "p"),
        ]
        .map(|(name, value)| (name, value.into())),
    );
    for (provider, host) in [
        ("bedrock", "bedrock-mantle.eu-west-1.api.aws"),
        ("bedrock-openai", "bedrock-mantle.eu-west-1.api.aws"),
        ("azure", "team.openai.azure.com"),
        ("azure-anthropic", "team.services.ai.azure.com"),
        ("vertex", "aiplatform.eu.rep.googleapis.com"),
    ] {
        assert_has(complaint(&project, provider), host);
    }
    project.variables.push(("AWS_REGION", "evil.example/".into()));
    assert_has(complaint(&project, "bedrock"), "is not the name of a region");
}

#[test]
fn vertex_has_the_model_in_its_path_and_a_token_that_expires_is_renewed() {
    let variables = [
        ("ANTHROPIC_VERTEX_BASE_URL", "URL/v1"),
        ("CLOUD_ML_REGION", "us-east5"),
        ("ANTHROPIC_VERTEX_PROJECT_ID", "p"),
    ];
    let expired = Reply::error(401, "", "Request had invalid authentication credentials.");
    let project = with_variables(
        vec![Reply::bash("cat ../token"), expired.clone(), Reply::bash("cat ../token")],
        &variables,
    );
    fs::write(project.outside("token"), "ya29-token-").unwrap();
    project.configure(
        "model = 'vertex/claude-sonnet-5-5'\n[providers.vertex]\n\
         api_key_command = 'printf 1 >> ../token; cat ../token'",
    );
    project.ok(&["run", "--mode", "auto", "go"]);
    let [first, renewed] = [0, 3].map(|n| project.server.request(n));
    assert_has(
        &first.head,
        "post \
         /v1/projects/p/locations/us-east5/publishers/anthropic/models/\
         claude-sonnet-5-5:streamrawpredict ",
    );
    assert_has(&first.head, "authorization: bearer ya29-token-1\r");
    assert_eq!(
        [&first.body["model"], &first.body["anthropic_version"]],
        [&Value::Null, &json!("2026-10-21")]
    );
    assert_has(&renewed.head, "authorization: bearer ya29-token-11\r");
    assert_eq!(renewed.last(), "[redacted key]");
    project.ok(&["audit"]);

    project.server.then(vec![expired; 9]);
    project.crab(&["run", "go"]).exits(1);
    assert_eq!(project.server.requests().len(), 6);
}

#[test]
fn a_clouds_models_are_priced_with_its_surcharge_or_not_at_all() {
    let project =
        with_variables(Vec::new(), &[("AWS_REGION", "us-east-1"), ("CLOUD_ML_REGION", "global")]);
    let quote = |model: &str| {
        project
            .ok(&["pricing", "quote", model, "--prompt", "0", "--completion", "1000000", "--json"])
            .json()
    };
    for (model, cost) in [
        ("claude-opus-4-5", 25.0),
        ("bedrock/anthropic.claude-opus-4-5", 27.5),
        ("bedrock/eu.anthropic.claude-opus-4-5-20251101-v1:0", 27.5),
        ("bedrock/global.anthropic.claude-opus-4-5-20251101-v1:0", 25.0),
        ("vertex/claude-opus-4-5@20251101", 25.0),
    ] {
        assert_eq!(quote(model)["cost_usd"], cost, "{model}");
    }
    assert_has(&quote("azure-anthropic/claude-opus-4-5")["unpriced"], "set price_factor");
    project.configure("[providers.azure-anthropic]\nprice_factor = 1.2");
    assert_eq!(quote("azure-anthropic/claude-opus-4-5")["cost_usd"], 30.0);
}

#[test]
fn a_call_to_a_cloud_is_billed_by_the_model_that_answered() {
    let reply = Reply { model: Some("claude-opus-4-5-20251101".into()), ..Reply::text("Hi.") };
    let project = with_variables(
        vec![reply],
        &[
            ("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "URL/anthropic"),
            ("AWS_BEARER_TOKEN_BEDROCK", "token"),
            ("AWS_REGION", "us-east-1"),
        ],
    );
    project.configure("model = 'bedrock/anthropic.claude-opus-4-5'");
    project.ok(&["run", "go"]);
    assert_eq!(project.ok(&["metrics", "--json"]).json()["total"]["cost_usd"], 0.00825);
    project.ok(&["audit"]);
    assert_has(project.ok(&["doctor"]).stdout, "times 1.1");
}
