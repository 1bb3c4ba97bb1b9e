package kafkaopts

import (
	"errors"
	"regexp"
	"strconv"
)

// login is one JAAS entry: a module's class, a flag, options and a semicolon.
type login struct {
	module  string
	options map[string]string
}

const (
	jaasGap    = `(?:\s|//[^\n]*|/\*(?s:.*?)\*/)*`
	jaasQuoted = `"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'`
)

var (
	jaasHead = regexp.MustCompile(`^` + jaasGap + `([\w.$]+)\s+(?i:required|requisite|sufficient|optional)`)
	// Options need no space between them: a properties file drops the indent of a continued line.
	jaasOption = regexp.MustCompile(`^` + jaasGap + `([\w.$-]+)\s*=\s*(` + jaasQuoted + `|[^\s"';=]+)`)
	jaasEnd    = regexp.MustCompile(`^` + jaasGap + `;?` + jaasGap + `$`)
	jaasEscape = regexp.MustCompile(`\\([0-3][0-7]{2}|[0-7]{1,2}|.)`)
)

// parseJAAS never quotes its input in an error, since any part may be a password.
func parseJAAS(text string) (login, error) {
	m := jaasHead.FindStringSubmatch(text)
	if m == nil {
		return login{}, errors.New(`it must start with a login module and a flag, as in org.apache.kafka.common.security.scram.ScramLoginModule required username="…" password="…";`)
	}
	l := login{module: m[1], options: map[string]string{}}
	for text = text[len(m[0]):]; !jaasEnd.MatchString(text); text = text[len(m[0]):] {
		if m = jaasOption.FindStringSubmatch(text); m == nil {
			return login{}, errors.New("option " + strconv.Itoa(len(l.options)+1) + ` is not name="value"; look for a missing quote, a second login module, or a line that lacks its closing \`)
		}
		l.options[m[1]] = unquote(m[2])
	}
	return l, nil
}

// unquote follows java.io.StreamTokenizer, with which Kafka reads the entry.
func unquote(s string) string {
	if s[0] != '"' && s[0] != '\'' {
		return s
	}
	return jaasEscape.ReplaceAllStringFunc(s[1:len(s)-1], func(escape string) string {
		if n, err := strconv.ParseUint(escape[1:], 8, 8); err == nil {
			return string(rune(n))
		}
		switch escape[1] {
		case 'a', 'b', 'f', 'n', 'r', 't', 'v':
			r, _, _, _ := strconv.UnquoteChar(escape, 0)
			return string(r)
		}
		return escape[1:]
	})
}
