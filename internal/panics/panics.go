// Package panics keeps a fault in one goroutine from ending the process.
package panics

import (
	"fmt"
	"runtime/debug"
)

// Catch runs f, and turns a panic into an error with its stack. A package needs
// it in the goroutines that it starts, where its callers cannot recover.
func Catch(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	return f()
}
