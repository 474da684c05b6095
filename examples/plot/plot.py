"""Draws the monthly revenue of each region in sales.csv, as plot.png."""

import matplotlib.pyplot as plt
import pandas as pd


def main() -> None:
    sales = pd.read_csv("sales.csv")
    revenue = sales.pivot_table(index="month", columns="region", values="revenue", aggfunc="sum")
    revenue.plot.bar(rot=0, title="Revenue by region", ylabel="USD", ylim=(0, 22_000))
    plt.savefig("plot.png", bbox_inches="tight")
    print(f"{len(sales)} rows, {sales.revenue.sum():,} USD in all")


if __name__ == "__main__":
    main()
