use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// `«` and `»` stand around what must be masked, and everything else must stay.
fn split(marked: &str) -> (String, String) {
    let plain = marked.replace(['«', '»'], "");
    let mut parts = marked.split(['«', '»']).collect::<Vec<_>>();
    for secret in parts.iter_mut().skip(1).step_by(2) {
        *secret = Secrets::MASK;
    }
    (plain, parts.concat())
}

#[track_caller]
fn check(secrets: &Secrets, marked: &str) {
    let (plain, expected) = split(marked);
    assert_eq!(secrets.mask(&plain), expected);
    assert_eq!(secrets.mask(&expected), expected, "masking twice");
}

fn knowing(marked: &str, kind: FileKind) -> Secrets {
    let secrets = Secrets::default();
    secrets.learn_file(split(marked).0.as_bytes(), kind);
    secrets
}

const DOT_ENV: &str = "\u{feff}PORT=8080\r
DEBUG=true
POSTGRES_USER=postgres
POSTGRES_PASSWORD=«postgres»
export STRIPE_SECRET_KEY=\"«zq81xTv0Lm4Rw7Yb»\" # live
DATABASE_URL=postgres://app:«p@ss/w0rd#9»@db/app
REDIS_URL=redis://:«abc»@cache:6379/0
SMTP_PASS_PROD = '«correct horse battery»'
# OLD_TOKEN=«f00dfeed1234beef»
MAILER=«Zq81xTv0Lm4Rw7Yb2Nc5Hd3J»
PIN_SECRET=«42»
MAX_TOKENS=4096
TOKEN_URL=https://auth.example.com/token
SORT_KEY=created_at
GIT_SHA=3f2a9c1b3f2a9c1b3f2a9c1b3f2a9c1b3f2a9c1b
TLS_KEY=./certs/dev.key
NEXT_PUBLIC_MAP_KEY=pk1x2Y3z4W5v6U7t
API_TOKEN=${OTHER_TOKEN}
EMPTY_SECRET=
";

const SHAPES: &str = "\
a «sk-proj-Zq81xTv0Lm4Rw7Yb2Nc5_x», «ghp_Zq81xTv0Lm4Rw7Yb2Nc5Zq81xTv0Lm4Rw7Yb» and \
\"«AKIAZQ81XTV0LM4RW7YB»\".
«eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0NTY3ODkwIn0.Zq81xTv0Lm4Rw7Yb».
origin https://me:«hunter2»@git.example.com/a.git (fetch) é
https://«0123456789abcdef0123456789abcdef»@errors.example.com/1
curl -H 'Authorization: Bearer «Yb2Nc5Zq81xTv0Lm4Rw7»' 'https://h/?page=2&api_key=«k9Rw7Yb2»&x=1'
Server=db;Password=«swordfish»;Pooling=true
\"Env\": [\"DB_PASSWORD=«letmein»\", \"PORT=80\"]
3\tSSH_PRIVATE_KEY=-----BEGIN OPENSSH PRIVATE KEY-----
4\t«b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZW»
5\t«QyNTUx»
6\t-----END OPENSSH PRIVATE KEY-----
{\"private_key\": \"-----BEGIN PRIVATE KEY-----\\n\
«MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7»\\n«Zq8=»\\n-----END PRIVATE KEY-----\\n\"}
";

#[test]
fn a_dot_env_keeps_its_names_and_its_ordinary_settings() {
    check(&knowing(DOT_ENV, FileKind::Secrets), DOT_ENV);
}

#[test]
fn a_short_password_is_masked_only_where_it_is_a_password() {
    let secrets = knowing(DOT_ENV, FileKind::Secrets);
    check(&secrets, "image: postgres:16\nuser: postgres\nimport postgres\n42 abc\npostgres\n");
    check(
        &secrets,
        "{\"password\": \"«postgres»\"} --password «postgres» postgres://postgres:«postgres»@h",
    );
    check(&secrets, "the key is «zq81xTv0Lm4Rw7Yb», and PGPASSWORD: «postgres»");
    let mut asked = secrets.stream(Author::of_command("printenv POSTGRES_PASSWORD"));
    assert_eq!(asked.push("postgres\n"), "[redacted key]\n");
}

#[test]
fn other_files_of_settings_are_read_too() {
    for (kind, marked) in [
        (
            FileKind::Secrets,
            "machine h login me password «abc»\nmachine g\n  password «Xy12345678»\n",
        ),
        (FileKind::Secrets, "//registry.example.com:8080/:_authToken=«a1b2c3d4e5»\nfund=false\n"),
        (
            FileKind::Secrets,
            "[default]\naws_secret_access_key = «wJalr/K7MDENG+bPxRfiCY»\nregion = eu-1\n",
        ),
        (FileKind::Secrets, "«9f86d081884c7d659a2feaa0c55ad015»\n"),
        (
            FileKind::Secrets,
            "KEY_PASSWORD=\"«first1line»\r\n«second2line»\r\n«end»\"\r\nPORT=80\n\
             BASIC_AUTH=«me:pw!»\nAUTH=basic\n",
        ),
        (
            FileKind::Secrets,
            "JWT_PRIVATE_KEY=\"-----BEGIN PRIVATE KEY-----\n\
             «MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSj»\n«Zq8=»\n-----END PRIVATE KEY-----\"\n",
        ),
        (FileKind::Secrets, "A_TOKEN=\"«never1closed»\nHOST=example.com\nB_TOKEN=«another2one»\n"),
        (FileKind::Settings, "a:\n  api_key: >-\n    «Zq7foldK8vX2»\n  host: example.com\n"),
        (FileKind::Settings, r#"{"C":{"Default":"Server=x;Password=«Zq11csK8v!»;"},"Port":8080}"#),
        (FileKind::PostgresPasswords, "localhost:5432:app:app:«app»\n"),
        (
            FileKind::Settings,
            r#"{"db": {"user": "app", "password": "«a\"b1c2d3e»"}, "apiKey": "«short»"}"#,
        ),
        (
            FileKind::Settings,
            "db:\n  password: «shop_production»\n  name: shop_production\n  secret:\n",
        ),
        (FileKind::Settings, "<server><id>a</id><password>«tiger»</password></server>"),
        (FileKind::Settings, "define('DB_PASSWORD', '«tiger»');\n'secret' => '«lion»',"),
    ] {
        check(&knowing(marked, kind), marked);
    }
}

#[test]
fn well_known_shapes_are_masked_without_being_known() {
    check(&Secrets::default(), SHAPES);
}

#[test]
fn what_only_resembles_a_shape_stays() {
    check(
        &Secrets::default(),
        "task-0123456789abcdefghijklmnop sk-learn-compatible-estimator-wrapper npm_config_registry
http://localhost:3000/@vite/client git@host:a/b.git https://example.com/a@2x.png http://[::1]:80/@a
postgres://user:password@host redis://u:${REDIS_PASSWORD}@h f\"mysql://{user}:{secret}@h\"
connect(password=password, key=lambda x: x) API_KEY=os.getenv('A') TOKEN=$TOKEN PWD=/home/me/a1
Bearer authentication. eyJ2ZXJzaW9uIjozLCJzb3VyY2VzIjpbImEuanMiXSwibmFtZXMiOltdfQ
if pem.starts_with(\"-----BEGIN PRIVATE KEY-----\") {\n    return parse_private_key(pem);\n}",
    );
}

#[test]
fn a_secret_that_was_met_in_a_shape_is_known_without_it() {
    let secrets = Secrets::default();
    check(&secrets, "amqp://app:«Rw7Yb2Nc5Zq81x»@queue");
    check(&secrets, "login failed for «Rw7Yb2Nc5Zq81x»");
}

#[test]
fn what_the_model_has_made_up_is_no_secret_and_what_it_repeats_still_is() {
    let secrets = knowing(DOT_ENV, FileKind::Secrets);
    let own = "TEST_TOKEN=ghp_Zq81xTv0Lm4Rw7Yb2Nc5Zq81xTv0Lm4Rw7Yb\nNEW_SECRET=dev0123456789\n";
    secrets.hear_model(&format!("{own}KEY=zq81xTv0Lm4Rw7Yb"));
    secrets.learn_file(own.as_bytes(), FileKind::Secrets);
    check(&secrets, &format!("{own}KEY=«zq81xTv0Lm4Rw7Yb»"));
}

#[test]
fn known_keys_that_overlap_are_masked_wherever_a_reply_is_split() {
    let secrets = Secrets::default();
    for key in ["sk-12345678", "sk-12345678-longer", "5678-overlaps"] {
        secrets.add(key);
    }
    let (text, expected) =
        split("é «sk-12345678» «sk-12345678-longer» «sk-12345678-overlaps» sky «sk-12345678»");
    for at in (0..text.len()).filter(|&at| text.is_char_boundary(at)) {
        let mut stream = secrets.stream(Author::Model);
        assert_eq!(
            stream.push(&text[..at]) + &stream.push(&text[at..]) + &stream.finish(),
            expected
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 64,
        ..Default::default()
    })]

    #[test]
    fn output_is_masked_alike_in_whatever_pieces_it_comes(
        lengths in prop::collection::vec(1..60_usize, 1..8),
    ) {
        let (text, expected) = split(&[DOT_ENV, SHAPES].concat());
        let mut stream = knowing(DOT_ENV, FileKind::Secrets).stream(Author::Other);
        let mut rest = text.as_str();
        let mut masked = String::new();
        for length in lengths.iter().cycle() {
            let (piece, later) = rest.split_at(rest.ceil_char_boundary(*length));
            masked += &stream.push(piece);
            rest = later;
            if rest.is_empty() {
                break;
            }
        }
        prop_assert_eq!(masked + &stream.finish(), expected);
    }

    #[test]
    fn no_text_makes_it_panic_or_changes_its_number_of_lines(
        text in "(é|\n|\\\\n|://|[=:@\"' />#%]|PASSWORD|password |sk-|a1B2c3D4e5|-----BEGIN \
             PRIVATE KEY-----|-----END|Bearer ){0,40}"
    ) {
        let secrets = knowing(&text, FileKind::Secrets);
        secrets.hear_model(&text[text.floor_char_boundary(text.len() / 2)..]);
        prop_assert_eq!(secrets.mask(&text).matches('\n').count(), text.matches('\n').count());
    }
}
