package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

var placeholder = regexp.MustCompile(`\$\{([^}:]+):(?:([^}]*?):)?([^}]*)\}`)

// providers resolves the placeholders of Kafka's config providers, such as ${file:PATH:KEY}.
type providers struct {
	classes map[string]string // by the name used in placeholders
	env     map[string]string
}

// newProviders knows the usual names, and those that config.providers.NAME.class declares.
func newProviders(props, env map[string]string) providers {
	classes := map[string]string{
		"file": "FileConfigProvider", "env": "EnvVarConfigProvider",
		"dir": "DirectoryConfigProvider", "directory": "DirectoryConfigProvider",
	}
	for _, name := range split(props["config.providers"]) {
		if class, ok := props["config.providers."+name+".class"]; ok {
			classes[name] = class[strings.LastIndex(class, ".")+1:]
		}
	}
	return providers{classes, env}
}

func (p providers) expand(s string) (string, error) {
	var errs []error
	s = placeholder.ReplaceAllStringFunc(s, func(whole string) string {
		m := placeholder.FindStringSubmatch(whole)
		class, ok := p.classes[m[1]]
		if !ok {
			return whole
		}
		v, err := p.lookUp(class, m[2], m[3])
		errs = append(errs, err)
		return v
	})
	return s, errors.Join(errs...)
}

func (p providers) lookUp(class, path, key string) (string, error) {
	switch class {
	case "EnvVarConfigProvider":
		if v, ok := p.env[key]; ok {
			return v, nil
		}
		return "", fmt.Errorf("the variable %s is not set", key)
	case "DirectoryConfigProvider":
		return FileSecret(filepath.Join(path, key)).Reveal()
	case "FileConfigProvider":
		if path == "" {
			return "", errors.New("a file placeholder needs a path and a key: ${file:PATH:KEY}")
		}
		props, err := readProperties(path)
		if v, ok := props[key]; ok || err != nil {
			return v, err
		}
		return "", fmt.Errorf("%s has no key %s", path, key)
	}
	return "", fmt.Errorf("only Kafka's file, directory and environment providers can be read, not %s; give the value itself", class)
}
