package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// naturalFlag adds a flag for a decimal number of at most bits bits, and sets it to -1.
func naturalFlag(cmd *cobra.Command, value *int64, bits int, name, help string) {
	*value = -1
	cmd.Flags().Func(name, help, func(text string) error {
		n, err := strconv.ParseUint(text, 10, bits)
		if err != nil {
			return fmt.Errorf("give a whole number from 0 to %d", uint64(1)<<bits-1)
		}
		*value = int64(n)
		return nil
	})
}

// choiceFlag adds a flag whose default is the first of its choices.
func choiceFlag(cmd *cobra.Command, value *string, name string, choices ...string) {
	*value = choices[0]
	cmd.Flags().Func(name, fmt.Sprintf("`%s` (default %s)", strings.Join(choices, "|"), choices[0]), func(text string) error {
		if *value = text; !slices.Contains(choices, text) {
			return fmt.Errorf("give %s", strings.Join(choices, " or "))
		}
		return nil
	})
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

// timeFlag parses a time as people write it into Unix milliseconds.
func timeFlag(millis *int64) func(string) error {
	return func(text string) (err error) {
		for _, layout := range []string{time.RFC3339, "2006-01-02 15:04:05Z07:00", time.DateOnly} {
			if t, err := time.Parse(layout, text); err == nil {
				*millis = t.UnixMilli()
				return nil
			}
		}
		if *millis, err = strconv.ParseInt(text, 10, 64); err != nil {
			return errors.New("give Unix milliseconds, a date, or a time with its zone, such as 2026-01-31T12:00:00Z")
		}
		return nil
	}
}
