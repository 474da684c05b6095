package main

import (
	"os"
	"testing"
)

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	committed, err := os.ReadFile("../../docs/reference/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	if string(committed) != reference(commands()) {
		t.Errorf("docs/reference/commands.md is stale. To regenerate it, run this in the repository's root:\n\t%s", regenerate)
	}
}
