package config

import (
	"regexp"
	"strings"

	"bridge/internal/auth"
)

var (
	// foreignPlaceholder matches those of Mosquitto and of EMQX. %c3 is a percent-encoded byte.
	foreignPlaceholder = regexp.MustCompile(`%[uc]\b|\$\{(?:username|clientid)\}`)
	accessPlaceholder  = regexp.MustCompile(`\{(?:user|client)(?:name|_?id)?\}`)
)

func ownPlaceholder(foreign string) string {
	if strings.Contains(foreign, "u") {
		return auth.UserPlaceholder
	}
	return auth.ClientPlaceholder
}

// warnOfPlaceholders tells of those in the names of rules, routes, rooms and links, where nothing fills them in.
func (d *decoder) warnOfPlaceholders(c *Config) {
	for _, f := range c.settings() {
		switch f.key {
		case "queues", "topics", "routes", "rooms", "links":
			eachValue(f, f.key, d.warnOfPlaceholder)
		}
	}
}

func (d *decoder) warnOfPlaceholder(f field, path string) {
	if f.is("secret") || f.is("path") || f.key == "url" || f.key == "format" || f.key == "selector" {
		return
	}
	text := formatValue(f)
	found := foreignPlaceholder.FindString(text)
	if found == "" && !strings.HasPrefix(path, "rooms") { // a room has variables of its own, by any name
		found = accessPlaceholder.FindString(text)
	}
	if found != "" {
		d.warn(d.placeOf(path), path, "%s is taken as text; only allow and deny fill in %s and %s",
			found, auth.UserPlaceholder, auth.ClientPlaceholder)
	}
}
