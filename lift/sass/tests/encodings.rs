//! Known words in both directions, and the language of the tables.

use recubin_sass::{Decoder, Encoder, Instruction, UnknownWord};

const HEADING: &str = "%version 1\n%layout volta\n%sm 80 90\n";
/// One cycle and no scoreboards.
const SCHEDULE: u128 = 0x7f1 << 105;

fn text(decoder: &Decoder, word: u128) -> Option<String> {
    decoder.decode_word(0, SCHEDULE | word).ok().map(|instruction| instruction.to_string())
}

#[test]
fn known_words_decode_and_encode() {
    let (mut decoder, mut count) = (None, 0);
    for line in include_str!("words.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let [address, word, text] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            decoder = Decoder::new(line["sm_".len()..].parse().unwrap()).ok();
            continue;
        };
        let (address, word) = (u32::from_str_radix(address, 16).unwrap(), u128::from_str_radix(word, 16).unwrap());
        let decoder = decoder.as_ref().unwrap();
        let decoded = decoder.decode_word(address, word).expect(line);
        assert_eq!(decoded.to_string(), text);
        let parsed = Instruction { address, control: decoded.control, hidden: decoded.hidden, ..text.parse().unwrap() };
        let encoded = Encoder::new(decoder).encode(&parsed).expect(line);
        assert_eq!(decoder.decode_word(address, encoded), Ok(decoded));
        count += 1;
    }
    assert!(count > 150);
}

#[test]
fn an_unexplained_bit_makes_a_word_unknown() {
    let (decoder, mov) = (Decoder::new(80).unwrap(), 0x0f00_0000_0004_0005_7802);
    assert_eq!(text(&decoder, mov).unwrap(), "MOV R5, 0x4");
    // nvdisasm ignores this bit.
    let bits = SCHEDULE | mov | 1 << 100;
    assert_eq!(decoder.decode_word(16, bits), Err(UnknownWord { address: 16, bits }));
    assert!(decoder.decode(&[0; 7]).all(|instruction| instruction.is_err()));
}

#[test]
fn a_carry_out_goes_to_the_first_predicate() {
    let decoder = Decoder::new(80).unwrap();
    let word = 0x000f_ca00_07f1_e0ff_0000_0004_03ff_7210;
    let control = decoder.decode_word(0, word).unwrap().control;
    assert_eq!(
        Encoder::new(&decoder).encode(&Instruction { control, .."IADD3 RZ, P0, R3, R4, RZ".parse().unwrap() }),
        Ok(word)
    );
}

#[test]
fn a_table_has_macros_alternatives_and_generations() {
    let rows = "op(code) = 0:12=code guard@12\r\n\r\nFROB op(1) .{- UP 3=DOWN}@72:2 R@16  # a comment\r\n\t( 32:8=0 | sm>=90 s@32:8 )";
    let [old, new] = [80, 90].map(|sm| Decoder::with_table(sm, &[("a", HEADING), ("b", rows)]).unwrap());
    assert_eq!(text(&old, 3 << 72 | 0x5_7001).unwrap(), "FROB.DOWN R5");
    assert_eq!(text(&new, 0xff << 32 | 0x5_8001).unwrap(), "@!P0 FROB R5, -0x1");
    assert_eq!((text(&old, 0xff << 32 | 0x5_7001), text(&new, 2 << 72 | 0x5_7001)), (None, None));
}

#[test]
fn a_table_can_extend_one_that_ships() {
    let table = "%version 1\n%layout volta\n%sm 130\n%extends 120\nFROB 0:12=0x918 guard@12 72=1";
    let decoder = Decoder::with_table(130, &[("new", table)]).unwrap();
    assert_eq!([1 << 72 | 0x7918, 0x7918].map(|word| text(&decoder, word).unwrap()), ["FROB", "NOP"]);
}

#[test]
fn faults_in_a_table_name_their_line() {
    for (rows, message) in [
        ("A 0:12=1\nB 0:4=1 R@4", "t:2: 0x1 also matches the row at t:1"),
        ("A 0:12=0x1000", "t:1: `0:12=0x1000`: the value does not fit the field"),
        ("\nA frob", "t:2: `frob` is neither a macro nor an item"),
        ("A ( R@16", "t:1: `(` without `)`"),
        ("x = x\nA x", "t:2: the macros of this row never stop expanding"),
        ("%version 2", "t:1: the table has version 2, and only 1 can be read"),
    ] {
        let error = Decoder::with_table(80, &[("heading", HEADING), ("t", rows)]).unwrap_err();
        assert_eq!(error.to_string(), message);
    }
}
