import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.avro.Conversions;
import org.apache.avro.Schema;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.Decoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.Encoder;
import org.apache.avro.io.EncoderFactory;

/**
 * Reads lines of "schema TEXT", "binary HEX" and "json TEXT". Each datum is decoded into Java's own types for dates,
 * times and decimals, encoded again as binary, and printed in hexadecimal.
 */
public class AvroReader {
    public static void main(String[] arguments) throws Exception {
        GenericData data = new GenericData();
        data.addLogicalTypeConversion(new Conversions.DecimalConversion());
        data.addLogicalTypeConversion(new Conversions.UUIDConversion());
        data.addLogicalTypeConversion(new TimeConversions.DateConversion());
        data.addLogicalTypeConversion(new TimeConversions.TimeMicrosConversion());
        data.addLogicalTypeConversion(new TimeConversions.TimeMillisConversion());
        data.addLogicalTypeConversion(new TimeConversions.TimestampMicrosConversion());
        data.addLogicalTypeConversion(new TimeConversions.TimestampMillisConversion());
        data.addLogicalTypeConversion(new TimeConversions.LocalTimestampMicrosConversion());
        data.addLogicalTypeConversion(new TimeConversions.LocalTimestampMillisConversion());

        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Schema schema = null;
        for (String line; (line = input.readLine()) != null; ) {
            String[] parts = line.split(" ", 2);
            if (parts[0].equals("schema")) {
                schema = new Schema.Parser().setValidateDefaults(true).parse(parts[1]);
                continue;
            }
            Decoder decoder = parts[0].equals("json")
                ? DecoderFactory.get().jsonDecoder(schema, parts[1])
                : DecoderFactory.get().binaryDecoder(HexFormat.of().parseHex(parts[1]), null);
            Object datum = new GenericDatumReader<>(schema, schema, data).read(null, decoder);

            ByteArrayOutputStream bytes = new ByteArrayOutputStream();
            Encoder encoder = EncoderFactory.get().directBinaryEncoder(bytes, null);
            new GenericDatumWriter<>(schema, data).write(datum, encoder);
            System.out.println(HexFormat.of().formatHex(bytes.toByteArray()));
        }
    }
}
