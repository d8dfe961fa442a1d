import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Pattern;

/** Fetches a page, then all its links at once. */
final class Crawl {
    private static final HttpClient CLIENT = HttpClient.newHttpClient();

    public static void main(String[] arguments) throws Exception {
        var start = URI.create(arguments[0]);
        var page = CLIENT.send(HttpRequest.newBuilder(start).build(), BodyHandlers.ofString()).body();
        var visits = Pattern.compile("href=\"(.*?)\"").matcher(page).results().map(link -> visit(start, link.group(1)));
        CompletableFuture.allOf(visits.toArray(CompletableFuture<?>[]::new)).join();
    }

    private static CompletableFuture<Void> visit(URI start, String link) {
        return CLIENT.sendAsync(HttpRequest.newBuilder(start.resolve(link)).build(), BodyHandlers.ofString())
                .thenAccept(response -> System.out.println(response.statusCode() + " " + link));
    }
}
