import java.nio.charset.StandardCharsets;
import java.util.Scanner;
import org.apache.kafka.common.utils.Utils;

/** Prints the partition, of as many as its argument says, that Kafka's Java client gives each line as a key. */
public class Partitioner {
    public static void main(String[] arguments) {
        Scanner input = new Scanner(System.in, StandardCharsets.UTF_8);
        while (input.hasNextLine()) {
            int hash = Utils.murmur2(input.nextLine().getBytes(StandardCharsets.UTF_8));
            System.out.println(Utils.toPositive(hash) % Integer.parseInt(arguments[0]));
        }
    }
}
