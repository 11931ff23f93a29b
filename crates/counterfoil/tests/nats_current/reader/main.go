// Reads COUNT messages from SUBJECT with the CloudEvents SDK, and prints each event as JSON,
// with what the SDK itself would send for it in structured and in batch mode.
//
// Usage: cloudevents-reader URL SUBJECT COUNT
package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"

	jetstream "github.com/cloudevents/sdk-go/protocol/nats_jetstream/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/nats-io/nats.go"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func read(message *nats.Msg) []event.Event {
	if message.Header.Get("content-type") != event.ApplicationCloudEventsBatchJSON {
		return []event.Event{*must(binding.ToEvent(context.Background(), jetstream.NewMessage(message)))}
	}
	// Only the SDK's HTTP binding knows batches.
	request := must(http.NewRequest(http.MethodPost, "", bytes.NewReader(message.Data)))
	request.Header.Set("content-type", event.ApplicationCloudEventsBatchJSON)
	return must(cehttp.NewEventsFromHTTPRequest(request))
}

func describe(request *http.Request) []string {
	return []string{request.Header.Get("content-type"), string(must(io.ReadAll(request.Body)))}
}

func show(parsed event.Event) {
	check(parsed.Validate())
	structured := binding.WithForceStructured(context.Background())
	shown := map[string]any{
		"hex":        hex.EncodeToString(parsed.Data()),
		"structured": describe(must(cehttp.NewHTTPRequestFromEvent(structured, "", parsed))),
		"batch":      describe(must(cehttp.NewHTTPRequestFromEvents(structured, "", []event.Event{parsed, parsed}))),
	}
	parsed.DataEncoded = nil
	shown["attributes"] = parsed
	check(json.NewEncoder(os.Stdout).Encode(shown))
}

func main() {
	connection := must(nats.Connect(os.Args[1], nats.Timeout(time.Minute)))
	subscription := must(must(connection.JetStream()).SubscribeSync(os.Args[2]))
	for range must(strconv.Atoi(os.Args[3])) {
		for _, parsed := range read(must(subscription.NextMsg(time.Minute))) {
			show(parsed)
		}
	}
}
