// Command job is the work that the benchmark gives every tier, built natively and
// for WASI. It prints the nanoseconds that the work took, so the start isn't counted.
package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"time"
)

var jobs = map[string]func() error{
	"nothing": func() error { return nil },
	"idle": func() error {
		fmt.Println("ready")
		time.Sleep(time.Hour)
		return nil
	},
	"cpu": func() error {
		r, numbers := rand.New(rand.NewPCG(1, 1)), make([]uint64, 100_000)
		for range 100 {
			for i := range numbers {
				numbers[i] = r.Uint64()
			}
			slices.Sort(numbers)
		}
		return nil
	},
	"files": files,
}

// files writes 5,000 files of 4 KiB in 50 folders, reads them, and removes them.
func files() error {
	content := make([]byte, 4096)
	name := func(i int) string { return fmt.Sprintf("tree/%d/%d", i/100, i) }
	for i := range 5000 {
		if err := os.MkdirAll(fmt.Sprint("tree/", i/100), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(name(i), content, 0o644); err != nil {
			return err
		}
	}
	for i := range 5000 {
		if _, err := os.ReadFile(name(i)); err != nil {
			return err
		}
	}
	return os.RemoveAll("tree")
}

func main() {
	start := time.Now()
	if err := jobs[os.Args[1]](); err != nil {
		log.Fatal(err)
	}
	fmt.Println(time.Since(start).Nanoseconds())
}
