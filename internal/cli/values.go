package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/policy"
)

// RequireNonEmpty refuses an empty value, as from an unset variable, which would be taken for the flag's default.
func RequireNonEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s was given an empty value", name)
		}
	}
	return nil
}

// ParseFlag reads a flag's value, if the flag was given.
func ParseFlag[T any](cmd *cobra.Command, name string, into *T, parse func(string) (T, error)) (err error) {
	if flag := cmd.Flags().Lookup(name); flag.Changed {
		if *into, err = parse(flag.Value.String()); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	return nil
}

// Positive refuses zero, which a server would take for its default.
func Positive[T policy.Size | policy.Duration](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := parse(text)
		if err == nil && n <= 0 {
			err = errors.New("it must be above 0")
		}
		return n, err
	}
}
