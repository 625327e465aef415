use seawall_sim::*;
fn main() {
    let a: Vec<String> = std::env::args().collect();
    let c = Conditions { rate: a[1].parse().unwrap(), time: a[2].parse().unwrap() };
    let s: u64 = a[3].parse().unwrap();
    let n: u64 = a[4].parse().unwrap();
    let mut t = Comparison::new(["bare", "seawall"]);
    for sc in [scenarios::faults(), scenarios::healthy()].concat() {
        if a.get(5).is_some_and(|f| !f.split(',').any(|f| sc.name().contains(f))) {
            continue;
        }
        t.add(
            &sc,
            &[
                sc.measure(&Bare, c, s..=s + n - 1).unwrap(),
                sc.measure(&Protected::default(), c, s..=s + n - 1).unwrap(),
            ],
        );
        if a.len() > 6 {
            println!(
                "{:?}",
                sc.trace(&Protected::default(), c, s)
                    .unwrap()
                    .replies_by_second(-1..34)
                    .iter()
                    .map(|x| x.1)
                    .collect::<Vec<_>>()
            );
        }
    }
    println!("{t}");
}
