package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
)

type problem struct {
	ID         string `json:"task_id"`
	Prompt     string `json:"prompt"`
	Solution   string `json:"canonical_solution"`
	Test       string `json:"test"`
	EntryPoint string `json:"entry_point"`
}

func (b *bench) humanEval(ctx context.Context) error {
	heading("HumanEval")
	if b.problems == "" {
		paragraph("Skipped: pass the problems with `-humaneval PATH.jsonl.gz`.")
		return nil
	}
	problems, err := readProblems(b.problems)
	if err != nil {
		return fmt.Errorf("%s: %w", b.problems, err)
	}
	peers := []peer{b.none, b.bubblewrap, b.berm}
	next := map[string]int{}
	times, err := rounds(peers, len(problems), 1, func(p peer) (time.Duration, error) {
		next[p.name]++
		return problems[next[p.name]-1].check(ctx, p)
	})
	if err != nil {
		return err
	}

	paragraph("Each problem's canonical solution and test, on the stdin of Python in a sandbox of its own, one at a time.")
	header("", "Passed", "Total (s)", "Mean (ms)", "p50 (ms)", "× no sandbox")
	for _, p := range peers {
		t := times[p.name]
		row(p.name, fmt.Sprintf("%d of %d", len(t), len(problems)), fmt.Sprintf("%.2f", t.total().Seconds()),
			ms(t.total()/time.Duration(len(t))), ms(t.percentile(50)), ratio(t.total(), times[b.none.name].total()))
	}
	return nil
}

func (q problem) check(ctx context.Context, p peer) (time.Duration, error) {
	// Python also succeeds on an empty stdin, so the program has to say that it
	// got to its end.
	const last = "checked"
	var stdout bytes.Buffer
	r := p.command(ctx, "/usr/bin/python3", "-")
	r.Stdin = strings.NewReader(fmt.Sprintf("%s%s\n%s\ncheck(%s)\nprint(%q)\n", q.Prompt, q.Solution, q.Test, q.EntryPoint, last))
	r.Stdout = &stdout
	took, err := r.timed()
	if err != nil {
		return 0, fmt.Errorf("%s: %w", q.ID, err)
	}
	if !strings.HasSuffix(stdout.String(), last+"\n") {
		return 0, fmt.Errorf("%s: %s: the program didn't run to its end", q.ID, p.name)
	}
	return took, nil
}

func readProblems(path string) ([]problem, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	lines, err := gzip.NewReader(f)
	if err != nil {
		return nil, err
	}
	var problems []problem
	for decoder := json.NewDecoder(lines); ; {
		var q problem
		switch err := decoder.Decode(&q); {
		case errors.Is(err, io.EOF) && len(problems) > 0:
			return problems, nil
		case err != nil:
			return nil, err
		case q.Test == "" || q.EntryPoint == "":
			return nil, fmt.Errorf("problem %d has no test or entry_point", len(problems)+1)
		}
		problems = append(problems, q)
	}
}
