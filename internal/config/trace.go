package config

import (
	"bridge/core"
	"bridge/mapping"
)

// This file tells what the configuration would do with a message.

// TraceRoutes returns what each route would do with m, and where m would arrive. The error is the one that its publisher would get.
func (c *Config) TraceRoutes(m *core.Message) ([]core.RouteStep, []core.RouteStop, error) {
	return c.coreSettings(c.source).Trace(m, parsers)
}

// RoomsOf returns the rooms that mirror a topic.
func (c *Config) RoomsOf(topic string) (rooms []mapping.Room) {
	for _, name := range c.rooms.Showing(topic) {
		room, _ := c.rooms.Find(name)
		at, written := c.places[room.Source] // the rules were compiled under their paths, such as rooms[0]
		room.Source = "default"
		if written {
			room.Source = at.String()
		}
		rooms = append(rooms, room)
	}
	return rooms
}

// MappingSource returns where one of a link's out mappings was written.
func (c *Config) MappingSource(link, out int) string {
	return c.source(indexed("links", link)+".out", out)
}
