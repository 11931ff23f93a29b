// Reads COUNT messages from SUBJECT with the CloudEvents SDK, and prints each as JSON.
//
// Usage: cloudevents-reader URL SUBJECT COUNT
package main

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"log"
	"os"
	"strconv"
	"time"

	jetstream "github.com/cloudevents/sdk-go/protocol/nats_jetstream/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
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

func main() {
	connection := must(nats.Connect(os.Args[1], nats.Timeout(time.Minute)))
	subscription := must(must(connection.JetStream()).SubscribeSync(os.Args[2]))
	for range must(strconv.Atoi(os.Args[3])) {
		message := jetstream.NewMessage(must(subscription.NextMsg(time.Minute)))
		event := must(binding.ToEvent(context.Background(), message))
		check(event.Validate())
		data := hex.EncodeToString(event.Data())
		event.DataEncoded = nil
		check(json.NewEncoder(os.Stdout).Encode(map[string]any{"attributes": event, "hex": data}))
	}
}
