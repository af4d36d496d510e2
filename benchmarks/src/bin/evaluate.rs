//! Prints the value of the expression on each line of its input, for `expressions.py`.

use pretune_schema::Expr;

fn main() -> pretune_benchmarks::Result {
    for line in std::io::stdin().lines() {
        match line?.parse::<Expr>().map(|expr| expr.eval(&())) {
            Ok(Ok(value)) => println!("{value}"),
            Ok(Err(_)) => println!("error"),
            Err(_) => println!("refused"),
        }
    }
    Ok(())
}
