import io.apicurio.registry.utils.converter.avro.AvroData;
import io.apicurio.registry.serde.avro.NonRecordContainer;
import java.io.ByteArrayOutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Map;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Reads JSON messages with schemas, one a line, and writes what the Avro converter of Apicurio makes of each: its bytes
 * in base64, a space and its schema. That converter's mapping is a fork of Confluent's, which is not on Maven Central.
 */
public class ToAvro {
    public static void main(String[] files) throws Exception {
        var json = new JsonConverter();
        json.configure(Map.of("replace.null.with.default", "false"), false);
        var lines = new ArrayList<String>();
        for (String line : Files.readAllLines(Path.of(files[0]))) {
            var message = json.toConnectData("topic", line.getBytes(StandardCharsets.UTF_8));
            var avro = new AvroData(10);
            var schema = avro.fromConnectSchema(message.schema());
            var datum = avro.fromConnectData(message.schema(), message.value());
            var bytes = new ByteArrayOutputStream();
            var encoder = EncoderFactory.get().directBinaryEncoder(bytes, null);
            new GenericDatumWriter<>(schema).write(datum instanceof NonRecordContainer it ? it.getValue() : datum, encoder);
            lines.add(Base64.getEncoder().encodeToString(bytes.toByteArray()) + " " + schema);
        }
        Files.write(Path.of(files[1]), lines);
    }
}
