use proptest::prelude::*;

use super::*;
use crate::table::Table;

fn trials() -> Table {
    let text = "cue\ttarget\tTarget.RT\tCue Validity\tok\nleft\tleft\t500\t0.80\tTRUE\nleft\tright\tn/a\t0.6\tFALSE\n\
                n/a\tright\t250\t0.6\tTRUE\n";
    Table::parse(text.as_bytes(), "trials.tsv").unwrap()
}

fn values(text: &str) -> String {
    Expr::parse(text).unwrap().cells(&trials()).unwrap().iter().collect::<Vec<_>>().join(",")
}

fn refusal(text: &str) -> String {
    format!("{:#}", Expr::parse(text).and_then(|expr| expr.numbers(&trials())).unwrap_err())
}

#[test]
fn operators_bind_as_in_c_and_pass_missing_values_on() {
    assert_eq!(values("cue == target"), "1,0,");
    assert_eq!(values("Target.RT / 1000"), "0.5,,0.25");
    assert_eq!(values("1 + 2 * 3 - -4 / 2 - 1e-1"), "8.9,8.9,8.9");
    assert_eq!(values("`Cue Validity` == 0.8 || target != 'right' && 0"), "1,0,0");
    assert_eq!(values("1 || Target.RT > 300"), "1,,1");
    assert_eq!(values("!ok"), "0,1,0");
    assert_eq!(values("(ok == TRUE) + (ok == 'TRUE')"), "2,0,2");
    assert_eq!(values("missing(cue) + abs(-2) + log(1)"), "2,2,3");
    assert_eq!(values("target > 'm'"), "0,1,1");
    assert_eq!(values("target"), "left,right,right");
}

#[test]
fn a_missing_where_drops_the_row() {
    assert_eq!(rows_where(Some(&"Target.RT > 0".parse().unwrap()), &trials()).unwrap(), [0, 2]);
}

#[test]
fn mistakes_are_named() {
    for (text, words) in [
        ("cue = 'left'", "write `==`"),
        ("ok and ok", "write `&&`"),
        ("Cue Validity", "backticks"),
        ("2back", "backticks"),
        ("0 < ok < 1", "do not chain"),
        ("(ok", "`)` is missing"),
        ("cue == 'left", "never closed"),
        ("", "expected a name"),
        ("taget == 1", "trials.tsv has no column `taget`; the nearest is `target`"),
        ("cue + 1", "trials.tsv, line 2: `left` in column `cue` is not a number"),
        (&"(".repeat(100_000), "nests more than 64"),
        (&"-".repeat(100_000), "nests more than 64"),
    ] {
        assert!(refusal(text).contains(words), "{}", refusal(text));
    }
    assert_eq!(values(&["1"; 20_000].join("+")), "20000,20000,20000");
}

#[test]
fn contrasts_are_weighted_sums() {
    let weights = |text: &str| Expr::parse(text).unwrap().weights(&["face", "house", "car", "2"]);
    assert_eq!(weights("face - (house + car) / 2").unwrap(), [1.0, -0.5, -0.5, 0.0]);
    assert_eq!(weights("-face + 1/4*`2`").unwrap(), [-1.0, 0.0, 0.0, 0.25]);
    for wrong in ["face * house", "face + 1", "1 / face", "face - face", "face > house", "3", "face / 0"] {
        assert!(weights(wrong).is_err(), "{wrong}");
    }
    assert!(weights("hose").unwrap_err().to_string().contains("the nearest is `house`"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_text_is_evaluated_or_refused(text in "(ok|cue|é|1e|[-+*/()!<>=&|'`. 0-9]|abs){0,12}") {
        if let Ok(values) = Expr::parse(&text).and_then(|expr| expr.numbers(&trials())) {
            prop_assert_eq!(values.len(), 3);
        }
    }
}
