package config

import (
	goflag "flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = goflag.Bool("update", false, "rewrite the reference in docs/settings.md")

func reference() string {
	var b strings.Builder
	for _, sec := range new(Config).table() {
		fmt.Fprintf(&b, "\n### %s\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n", sec.title)
		for _, s := range sec.settings {
			if s.def != "" {
				s.def = "`" + s.def + "`"
			}
			fmt.Fprintf(&b, "| `%s` | %s | %s | %s |\n", s.key, s.value.kind, s.def, s.doc)
		}
	}
	return b.String()
}

func TestReferenceIsCurrent(t *testing.T) {
	const path, marker = "../../docs/settings.md", "go generate ./internal/config -->\n"
	doc, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(string(doc), marker)
	want := prose + marker + reference()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if string(doc) != want {
		t.Error("docs/settings.md is stale; run: go generate ./internal/config")
	}
}
