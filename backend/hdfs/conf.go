package hdfs

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/html/charset"
)

// conf is a Hadoop configuration. References are expanded only in the values
// that are asked for, since real files hold many that only a JVM can resolve.
type conf struct {
	values map[string]string
	final  map[string]bool
	// errs gathers the faults in values that were asked for.
	errs []error
}

// element is a configuration, or a property in either of its two spellings.
type element struct {
	XMLName   xml.Name
	Name      string    `xml:"name"`
	Value     string    `xml:"value"`
	Final     string    `xml:"final"`
	NameAttr  string    `xml:"name,attr"`
	ValueAttr string    `xml:"value,attr"`
	FinalAttr string    `xml:"final,attr"`
	Href      string    `xml:"href,attr"`
	Children  []element `xml:",any"`
}

func loadConf(dir string, overrides map[string]string) (*conf, error) {
	c := &conf{values: map[string]string{}, final: map[string]bool{}}
	if dir != "" {
		found := false
		for _, name := range []string{"core-site.xml", "hdfs-site.xml"} {
			name = filepath.Join(dir, name)
			err := c.read(name)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			found = found || err == nil
		}
		if !found {
			return nil, fmt.Errorf("%s holds neither core-site.xml nor hdfs-site.xml; check hdfs.conf.dir and HADOOP_CONF_DIR", dir)
		}
	}
	for key, value := range overrides {
		c.values[key] = strings.TrimSpace(value)
	}
	return c, nil
}

func (c *conf) read(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	d := xml.NewDecoder(f)
	d.CharsetReader = charset.NewReaderLabel
	var root element
	if err := d.Decode(&root); err != nil {
		return fmt.Errorf("not a Hadoop configuration: %w", err)
	}
	if root.XMLName.Local != "configuration" {
		return fmt.Errorf("not a Hadoop configuration: it starts with <%s>", root.XMLName.Local)
	}
	return c.add(root)
}

func (c *conf) add(e element) error {
	switch e.XMLName.Local {
	case "include":
		return fmt.Errorf("tierd does not follow the include of %q; give hdfs.conf.dir a copy with those properties written out", e.Href)
	case "property":
		name := strings.TrimSpace(cmp.Or(e.Name, e.NameAttr))
		if !c.final[name] {
			c.values[name] = strings.TrimSpace(cmp.Or(e.Value, e.ValueAttr))
			c.final[name] = strings.TrimSpace(cmp.Or(e.Final, e.FinalAttr)) == "true"
		}
	}
	for _, child := range e.Children {
		if err := c.add(child); err != nil {
			return err
		}
	}
	return nil
}

// reference matches the innermost ${...}.
var reference = regexp.MustCompile(`\$\{([^${}\s]+)\}`)

// maxSubstitutions is Hadoop's own limit.
const maxSubstitutions = 20

// get returns the expanded value of the first of keys that has one.
func (c *conf) get(keys ...string) string {
	for _, key := range keys {
		value, err := c.expand(c.values[key])
		if err != nil {
			c.errs = append(c.errs, fmt.Errorf("%s: %w", key, err))
		}
		if value != "" {
			return value
		}
	}
	return ""
}

func (c *conf) expand(value string) (string, error) {
	for range maxSubstitutions + 1 {
		at := reference.FindStringSubmatchIndex(value)
		if at == nil {
			return strings.TrimSpace(value), nil
		}
		name := value[at[2]:at[3]]
		with, ok := c.lookUp(name)
		if !ok {
			return "", fmt.Errorf("${%s} is not defined; define it, or set the key with hdfs.conf.<key>", name)
		}
		value = value[:at[0]] + with + value[at[1]:]
	}
	return "", errors.New("its ${...} references go in a circle, or number more than 20")
}

func (c *conf) lookUp(name string) (string, bool) {
	if variable, ok := strings.CutPrefix(name, "env."); ok {
		if variable, fallback, ok := strings.Cut(variable, ":-"); ok {
			return cmp.Or(os.Getenv(variable), fallback), true
		}
		variable, fallback, hasFallback := strings.Cut(variable, "-")
		if value, ok := os.LookupEnv(variable); ok {
			return value, true
		}
		return fallback, hasFallback
	}
	value, ok := c.values[name]
	if !ok && name == "user.name" {
		value = systemUser()
		ok = value != ""
	}
	return value, ok
}

func systemUser() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return ""
}

// list splits a value at its commas.
func (c *conf) list(key string) []string {
	return strings.Fields(strings.ReplaceAll(c.get(key), ",", " "))
}

// oneOf returns a value in lower case, and notes a fault unless each of its
// comma-separated parts is among choices.
func (c *conf) oneOf(key string, choices ...string) string {
	parts := strings.Fields(strings.ReplaceAll(strings.ToLower(c.get(key)), ",", " "))
	for _, part := range parts {
		if !slices.Contains(choices, part) {
			c.failf("%s is %q; tierd knows %s", key, part, strings.Join(choices, ", "))
		}
	}
	return strings.Join(parts, ",")
}

func (c *conf) failf(format string, args ...any) {
	c.errs = append(c.errs, fmt.Errorf(format, args...))
}
