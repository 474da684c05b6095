package berm_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/berm-sandbox/berm"
)

func ExampleRun() {
	result, err := berm.Run(context.Background(), berm.Options{}, berm.Command{
		Args:  []string{"sort"},
		Stdin: strings.NewReader("pear\napple\n"),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s%s with status %d on the %s tier\n", result.Stdout, result.Reason, result.ExitCode, result.Tier)
	// Output:
	// apple
	// pear
	// exited with status 0 on the container tier
}

func ExampleRun_limits() {
	options := berm.Options{Limits: berm.Limits{Timeout: 200 * time.Millisecond}}
	result, err := berm.Run(context.Background(), options, berm.Command{Args: []string{"sleep", "60"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.ExitCode, result.Message)
	// Output: 124 killed at the 200ms time limit
}

func ExampleStart() {
	ctx := context.Background()
	sandbox, err := berm.Start(ctx, berm.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer sandbox.Close()

	err = sandbox.WriteFile(ctx, "words.txt", strings.NewReader("one two three\n"), 0o644)
	if err == nil {
		_, err = sandbox.Run(ctx, berm.Command{Args: []string{"sh", "-c", "wc -w < words.txt > count.txt"}})
	}
	if err == nil {
		err = sandbox.ReadFile(ctx, "count.txt", os.Stdout)
	}
	if err != nil {
		fmt.Println(err)
	}
	// Output: 3
}

func ExampleExplain() {
	policy, err := berm.ParsePolicy([]byte("risk: {tenants: multi}"))
	if err != nil {
		log.Fatal(err)
	}
	plan, err := berm.Explain(context.Background(), berm.Options{Policy: policy})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Floor)
	// Output: microvm
}
